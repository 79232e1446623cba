#include "ucx/rig.hpp"

namespace belay::test {
namespace {

class UcxMemory : public Ucx {
protected:
    void TearDown() override {
        memory = {};
        exposure = {};
        key = {};
        Ucx::TearDown();
    }

    void expose(std::size_t size, ucx::ErrorHandling errors = ucx::ErrorHandling::peer) {
        join(errors);
        memory = server_worker->allocate(size);
        exposure = far_context.expose(memory);
        key = near.unpack_key(exposure.packed_key());
        address = exposure.address();
    }

    Buffer memory;
    ucx::Exposure exposure;
    ucx::RemoteKey key;
    std::uint64_t address = 0;
};

TEST_F(UcxMemory, PutIsInPlaceAfterEitherFlush) {
    expose(2 * mib);
    get(near.put(patterned(*client_worker, mib, 1), address, key));
    get(near.flush());
    EXPECT_TRUE(has_pattern(memory.bytes().first(mib), mib, 1));
    get(near.put(patterned(*client_worker, mib, 2), address + mib, key));
    get(near_context.flush());
    EXPECT_TRUE(has_pattern(memory.bytes().last(mib), mib, 2));
}

TEST_F(UcxMemory, GetFillsTheBuffer) {
    expose(mib);
    write_pattern(memory.mutable_bytes(), 3);
    for (const std::size_t size : {std::size_t{0}, std::size_t{5}, mib - 8}) {
        const Buffer into = client_worker->allocate(size);
        get(near.get(into, address + 8, key));
        EXPECT_TRUE(same(into.bytes(), memory.bytes().subspan(8, size)));
    }
}

TEST_F(UcxMemory, AtomicsGiveThePreviousValue) {
    expose(8, ucx::ErrorHandling::none);
    EXPECT_EQ(get(near.fetch(ucx::Atomic::add, address, key, 5)), 0U);
    EXPECT_EQ(get(near.fetch(ucx::Atomic::exchange, address, key, 0b1100)), 5U);
    EXPECT_EQ(get(near.fetch(ucx::Atomic::bit_and, address, key, 0b0110)), 0b1100U);
    EXPECT_EQ(get(near.fetch(ucx::Atomic::bit_or, address, key, 0b0101)), 0b0100U);
    EXPECT_EQ(get(near.fetch(ucx::Atomic::bit_xor, address, key, 0b0011)), 0b0101U);
    EXPECT_EQ(get(near.compare_exchange(address, key, 1, 99)), 0b0110U);
    EXPECT_EQ(get(near.compare_exchange(address, key, 0b0110, 42)), 0b0110U);
    EXPECT_EQ(memory.load<std::uint64_t>(), 42U);
    EXPECT_TRUE(has_failed(near.fetch(ucx::Atomic::add, address + 4, key, 1), Errc::misaligned));
}

TEST_F(UcxMemory, AtomicThatWouldFailTheEndpointIsRefused) {
    client_options.ucx.settings = server_options.ucx.settings = {{"PROTO_ENABLE", "y"}};
    expose(8);
    EXPECT_TRUE(
        has_failed(near.fetch(ucx::Atomic::add, address, key, 1), {Errc::unsupported, "PROTO_ENABLE"}));
    get(near.flush());
}

TEST_F(UcxMemory, CancelledAtomicOrFlushStillHappens) {
    client_options.ucx.settings = server_options.ucx.settings = {{"PROTO_ENABLE", "n"}};
    expose(8);
    near.fetch(ucx::Atomic::add, address, key, 1).cancel();
    near.compare_exchange(address, key, 1, 10).cancel();
    near.flush().cancel();
    near_context.flush().cancel();
    get(near.flush());
    EXPECT_EQ(get(near.fetch(ucx::Atomic::add, address, key, 0)), 10U);
}

TEST_F(UcxMemory, CancelledPutAndGetKeepTheirBuffersAndKey) {
    expose(2 * large);
    write_pattern(memory.mutable_bytes().last(large), 4);
    stall(server_worker);
    const Buffer source = patterned(*client_worker, large, 5), into = client_worker->allocate(large);
    near.put(source, address, key).cancel();
    near.get(into, address + large, key).cancel();
    key = {};
    let_run();
    EXPECT_TRUE(source.busy());
    EXPECT_TRUE(throws([&] { into.bytes(); }, Errc::buffer_busy));

    resume();
    get(client_worker->settled(into));
    get(near.flush());
    EXPECT_FALSE(source.busy());
    EXPECT_TRUE(has_pattern(into.bytes(), large, 4));
    EXPECT_TRUE(has_pattern(memory.bytes().first(large), large, 5));
}

TEST_F(UcxMemory, NothingLandsOnceAnAbortedGetHasSettled) {
    expose(64);
    fill(memory, 1);
    const Buffer into = client_worker->allocate(64);
    Operation<void> getting = near.get(into, address, key);
    stall(client_worker);
    let_run();  // The answer is now on its way.
    near.abort();
    EXPECT_TRUE(has_failed(std::move(getting), {Errc::closed, Effect::unknown}));
    resume();
    until([&] { return !into.busy(); });
    fill(into, 2);
    get(far.ended());
    let_run();
    EXPECT_TRUE(filled_with(into.bytes(), 2));
}

TEST_F(UcxMemory, ReleasedExposureLetsGoAtOnce) {
    open();
    std::weak_ptr<void> owner;
    exposure = far_context.expose(adopted(64, &owner));
    EXPECT_TRUE(exposure && !owner.expired());
    exposure.release();
    EXPECT_TRUE(!exposure && owner.expired());
}

TEST_F(UcxMemory, DroppedExposureIsBusyUntilItsContextHasClosed) {
    expose(64);
    exposure = {};
    EXPECT_TRUE(memory.busy());
    get(near.put(patterned(*client_worker, 64, 6), address, key));
    get(near.close());
    EXPECT_TRUE(memory.busy());
    get(far_context.close());
    EXPECT_TRUE(has_pattern(memory.bytes(), 64, 6));
}

TEST_F(UcxMemory, UnusableKeysAndMemoryAreRefused) {
    expose(64);
    auto [other, its_server] = another();
    const Buffer local = client_worker->allocate(8);
    static constexpr std::array<std::byte, 8> constant{};
    const Buffer read_only = Buffer::adopt_read_only(constant, nullptr);
    EXPECT_TRUE(has_failed(other.put(local, address, key), {Errc::invalid_argument, "another endpoint"}));
    EXPECT_TRUE(has_failed(near.get(local, address, {}), {Errc::invalid_argument, "RemoteKey is empty"}));
    EXPECT_TRUE(has_failed(near.get(read_only, address, key), Errc::access_denied));
    EXPECT_FALSE(local.busy());
    EXPECT_TRUE(throws([&] { key = near.unpack_key({}); }, {Errc::invalid_argument, "no bytes"}));
    EXPECT_TRUE(throws([&] { exposure = far_context.expose(read_only); }, Errc::access_denied));
    EXPECT_TRUE(throws([&] { exposure = far_context.expose(local.slice(0, 0)); }, Errc::invalid_argument));
}

}  // namespace
}  // namespace belay::test
