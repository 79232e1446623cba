// The demands of providers that cannot be run here, such as EFA, made by a stand-in.
#include "fabric/rig.hpp"
#include "fabric/strict_provider.hpp"
#include "support/process.hpp"

#include <sys/resource.h>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;

class Modes : public testing::Test, protected StrictProvider, public Rig {
protected:
    Modes() : Rig(StrictProvider::name) {}
};

TEST_F(Modes, TransfersAreSplitAndKeepToEveryMode) {
    const Buffer memory = adopted(16 * kib);
    const Remote client = connect(memory);
    EXPECT_EQ(client.memory.remote_address, reinterpret_cast<std::uintptr_t>(memory.bytes().data()));

    const std::size_t before = posts();
    EXPECT_TRUE(round_trip(client.at(5), 10 * max_message_size + 1));
    EXPECT_EQ(posts() - before, 22U);
}

TEST_F(Modes, MemoryThatCannotBePinnedForWritingIsStillFilled) {
    constexpr std::size_t size = (10 * max_message_size) + 1;
    const Buffer memory = adopted(size);
    const Remote client = connect(memory);
    std::vector<std::byte> file(size);
    refuse_to_pin(file);
    for (const bool is_storage : {false, true}) {
        if (is_storage) service().register_storage(file);
        belay::test::write_pattern(memory.mutable_bytes(), is_storage ? 1 : 2);
        EXPECT_TRUE(succeeds(read(client, Hook{[&] { return std::span(file); }})));
        EXPECT_TRUE(same(file, memory.bytes()));
        EXPECT_TRUE(service().invalidate(file));
    }
}

TEST_F(Modes, ATargetMustKnowTheService) {
    Target target(options.endpoint);
    const Remote client = add(target.expose(adopted(4 * kib)));
    EXPECT_TRUE(failed(finish(write(client, Blob(8))).outcome, {Errc::peer_lost, Effect::none}));
    target.add_peer(service().local_address());
    EXPECT_TRUE(round_trip(client));
}

TEST_F(Modes, ARejectedKeyIsAccessDenied) {
    Remote client = connect(adopted(kib));
    client.memory.key ^= 0x55;
    EXPECT_TRUE(failed(finish(write(client, Blob(8))).outcome, Errc::access_denied));
}

TEST_F(Modes, TheCacheGivesWayWhenMemoryCannotBeRegistered) {
    options.cache_entries = 100;
    std::array<std::byte, 8> bytes{};
    const Remote client = connect(adopted(kib));
    const auto write_byte = [&](std::size_t index) {
        return write(client, Hook{[&, index] { return std::span(bytes).subspan(index, 1); }});
    };
    const std::size_t of_the_target = regions();
    limit_regions(of_the_target + 2);
    for (std::size_t i = 0; i < 5; ++i) EXPECT_TRUE(succeeds(write_byte(i)));

    // The error blames the locked-memory limit only if there is one.
    rlimit locked{};
    getrlimit(RLIMIT_MEMLOCK, &locked);
    locked.rlim_cur = std::min(locked.rlim_cur, RLIM_INFINITY - 1);
    setrlimit(RLIMIT_MEMLOCK, &locked);
    limit_regions(of_the_target);
    EXPECT_TRUE(failed(finish(write_byte(7)).outcome, {Errc::out_of_memory, "ulimit -l"}));
}

TEST_F(Modes, StorageIsClosedToClients) {
    std::vector<std::byte> storage(kib);
    Rig other(StrictProvider::name);
    other.service().add_peer(1, service().local_address());
    other.service().register_storage(storage);
    const Remote as_client = add(
        {other.service().local_address(), newest_key(), reinterpret_cast<std::uintptr_t>(storage.data())});
    EXPECT_TRUE(failed(finish(write(as_client, Blob(pattern(8, 1)))).outcome, Errc::access_denied));
    EXPECT_TRUE(failed(finish(read(as_client, Blob(8))).outcome, Errc::access_denied));
    EXPECT_TRUE(belay::test::filled_with(storage, 0));
}

TEST_F(Modes, InvalidationFailsUntilTheRegistrationCloses) {
    options.cache_entries = 1;
    std::array<std::array<std::byte, 8>, 3> memory{};
    auto& [storage, evicted, cached] = memory;
    const Remote client = connect(adopted(kib));
    service().register_storage(storage);
    jam_regions(true);
    for (const std::span<std::byte> bytes : {std::span(evicted), std::span(cached)})
        EXPECT_TRUE(succeeds(write(client, Hook{[bytes] { return bytes; }})));

    for (const auto& bytes : memory) EXPECT_FALSE(service().invalidate(bytes));
    jam_regions(false);
    const std::size_t before = regions();
    for (const auto& bytes : memory) EXPECT_TRUE(service().invalidate(bytes));
    EXPECT_EQ(before - regions(), memory.size());
}

TEST_F(Modes, InvalidationAfterStoppingStillReportsARegistrationThatIsOpen) {
    std::array<std::byte, 8> storage{};
    service().register_storage(storage);
    jam_regions(true);
    service().stop();
    EXPECT_FALSE(service().invalidate(storage));
    jam_regions(false);
    EXPECT_TRUE(service().invalidate(storage));
}

TEST_F(Modes, ARegisteredBufferIsKeptUntilItsRegistrationCloses) {
    std::weak_ptr<void> owner;
    Buffer arena = service().register_buffer(adopted(kib, &owner));
    const std::span<const std::byte> bytes = arena.bytes();
    jam_regions(true);
    arena = {};
    EXPECT_FALSE(service().invalidate(bytes));
    EXPECT_FALSE(owner.expired());
    jam_regions(false);
    EXPECT_TRUE(service().invalidate(bytes));
    await_that([&] { return owner.expired(); });
}

// These run in a child, which ends without a check for leaks.

TEST_F(Modes, ATargetLeaksItsMemoryIfARegistrationWillNotClose) {
    const belay::test::Process child([&] {
        std::weak_ptr<void> exposed;
        {
            Target target(options.endpoint);
            target.expose(adopted(kib, &exposed));
            jam_regions(true);
        }
        EXPECT_FALSE(exposed.expired());
    });
    await_that([&] { return child.status().has_value(); });
    EXPECT_EQ(child.status(), 0);
}

TEST_F(Modes, MemoryIsLeakedIfTheEndpointWillNotClose) {
    const belay::test::Process child([&] {
        std::weak_ptr<void> exposed;
        Transfer<Blob> transfer;
        {
            Rig rig(StrictProvider::name);
            const Remote client = rig.connect(adopted(kib, &exposed));
            jam();
            const std::size_t before = posts();
            transfer = rig.write(client, Blob(8, &fates[0]));
            await_that([&] { return posts() > before; });
        }
        const Completion<Blob> done = finish(std::move(transfer));
        EXPECT_TRUE(failed(done.outcome, {Errc::cancelled, Effect::unknown}));
        EXPECT_FALSE(done.context);
        EXPECT_EQ(fates[0].destroyed, 0);
        EXPECT_FALSE(exposed.expired());
    });
    await_that([&] { return child.status().has_value(); });
    EXPECT_EQ(child.status(), 0);
}

TEST_F(Modes, InvalidationGivesUpIfTheEndpointWillNotClose) {
    const belay::test::Process child([&] {
        std::array<std::byte, 8> posted{}, idle{};
        Rig rig(StrictProvider::name);
        const Remote client = rig.connect(adopted(kib));
        jam();
        const std::size_t before = posts();
        const Transfer<Hook> transfer = rig.write(client, Hook{[&] { return std::span<std::byte>(posted); }});
        await_that([&] { return posts() > before; });
        rig.service().stop();
        EXPECT_FALSE(rig.service().invalidate(posted));
        EXPECT_TRUE(rig.service().invalidate(idle));
    });
    await_that([&] { return child.status().has_value(); });
    EXPECT_EQ(child.status(), 0);
}

}  // namespace
}  // namespace belay::fabric::test
