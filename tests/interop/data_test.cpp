#include "interop/raw.hpp"
#include "interop/spy.hpp"
#include "support/mapped_file.hpp"

namespace belay::test {
namespace {

using RawData = Raw;
using Stage = verbs::QueuePairState::Stage;

TEST_F(RawData, MessagesOfAnySizeArriveInOrderWithTheirImmediates) {
    join();
    const std::array<std::size_t, 5> sizes{0, 1, 256, 257, 100 * kib};
    std::vector<Operation<void>> sends;
    for (std::uint32_t i = 0; i < sizes.size(); ++i) {
        far.post_receive(server_worker->allocate(100 * kib));
        sends.push_back(near.send(patterned(*client_worker, sizes[i], i),
                                  i % 2 == 0 ? verbs::Immediate(i) : std::nullopt));
    }
    for (std::uint32_t i = 0; i < sizes.size(); ++i) {
        const verbs::Received received = get(far.receive());
        EXPECT_TRUE(has_pattern(received.message(), sizes[i], i));
        EXPECT_EQ(received.immediate, i % 2 == 0 ? verbs::Immediate(i) : std::nullopt);
        EXPECT_FALSE(received.is_write);
    }
    get_all(sends);
}

TEST_F(RawData, AWriteWithAnImmediateIsInPlaceWhenItIsReceived) {
    join_by_hand();
    const Buffer memory = server_worker->allocate(8 * kib);
    const verbs::Exposure exposure = far.expose(memory, Access::write);
    Operation<void> write =
        near.write(patterned(*client_worker, 5000, 1), exposure.remote().at(100), 0x01020304);

    const verbs::Received received = next_at(far, 0);
    EXPECT_TRUE(received.is_write);
    EXPECT_EQ(received.size, 5000U);
    EXPECT_EQ(received.immediate, 0x01020304U);
    EXPECT_TRUE(has_pattern(memory.bytes().subspan(100, 5000), 5000, 1));
    EXPECT_TRUE(filled_with(memory.bytes().first(100), 0));
    get(std::move(write));
}

TEST_F(RawData, SeveralBuffersCountAsTheirBytesInARow) {
    join();
    const verbs::Exposure exposure = far.expose(server_worker->allocate(3000));
    const Buffer source = patterned(*client_worker, 3000, 2), head = adopted(1000),
                 tail = client_worker->allocate(2000);
    const std::array parts{source.slice(0, 7), source.slice(7, 0), source.slice(7, 2993)};
    get(near.write(parts, exposure.remote()));
    get(near.read(std::array{head, tail}, exposure.remote()));
    EXPECT_TRUE(same(head.bytes(), source.bytes().first(1000)));
    EXPECT_TRUE(same(tail.bytes(), source.bytes().last(2000)));

    Operation<void> send = near.send(std::array{client_worker->copy("in a "), client_worker->copy("row")});
    EXPECT_EQ(text_in(next_at(far).message()), "in a row");
    get(std::move(send));
}

TEST_F(RawData, AMappedFileServesAsLocalMemory) {
    constexpr std::size_t size = 64 * kib;
    join();
    const Buffer file = mapped_file(size), memory = patterned(*server_worker, size, 1);
    const verbs::Exposure exposure = far.expose(memory);
    const std::array halves{file.slice(0, size / 2), file.slice(size / 2, size / 2)};
    get(near.read(halves, exposure.remote()));
    EXPECT_TRUE(has_pattern(file.bytes(), size, 1));

    write_pattern(file.mutable_bytes(), 2);
    get(near.write(halves, exposure.remote()));
    EXPECT_TRUE(has_pattern(memory.bytes(), size, 2));

    near.post_receive(file);
    get(far.send(patterned(*server_worker, 5000, 3)));
    EXPECT_TRUE(has_pattern(get(near.receive()).message(), 5000, 3));
    EXPECT_TRUE(has_pattern(file.bytes().first(5000), 5000, 3));
}

TEST_F(RawData, MoreAtomicsThanTheQueueHoldsEachGiveTheirOwnResult) {
    client_options.verbs.send_queue_depth = 16;
    join();
    const Buffer word = server_worker->allocate(8);
    const verbs::Exposure exposure = far.expose(word, Access::all);
    std::vector<Operation<std::uint64_t>> additions(50);
    for (Operation<std::uint64_t>& addition : additions) addition = near.fetch_add(exposure.remote(), 2);
    for (std::size_t i = 0; i < additions.size(); ++i) EXPECT_EQ(get(std::move(additions[i])), 2 * i);
    EXPECT_EQ(get(near.compare_exchange(exposure.remote(), 1, 7)), 100U);
    EXPECT_EQ(get(near.compare_exchange(exposure.remote(), 100, 7)), 100U);
    EXPECT_EQ(word.load<std::uint64_t>(), 7U);
}

TEST_F(RawData, MistakesThatShowHereSpareTheConnection) {
    client_options.verbs.receive_queue_depth = 4;
    client_options.verbs.scatter_entries = 2;
    join();
    const Buffer some = client_worker->allocate(8);
    const Buffer constant = Buffer::adopt_read_only(bytes_in("constant"), nullptr);
    EXPECT_TRUE(has_failed(near.fetch_add({4, 1}, 1), Errc::misaligned));
    EXPECT_TRUE(has_failed(near.send(std::array{some, some, some}), {Errc::too_large, "scatter_entries"}));
    EXPECT_TRUE(has_failed(near.send(Buffer()), Errc::invalid_argument));
    EXPECT_TRUE(has_failed(near.read(constant, {}), Errc::access_denied));
    EXPECT_TRUE(throws([&] { near.post_receive(constant); }, Errc::access_denied));
    EXPECT_TRUE(
        throws([&] { static_cast<void>(near.expose(constant, Access::write)); }, Errc::access_denied));
    for (int i = 0; i < 4; ++i) near.post_receive(client_worker->allocate(8));
    EXPECT_TRUE(throws([&] { near.post_receive(some); }, {Errc::queue_full, "receive_queue_depth"}));

    Operation<void> send = near.send(constant);
    EXPECT_EQ(text_in(next_at(far).message()), "constant");
    get(std::move(send));
}

TEST_F(RawData, WriteProtectedPagesCanBeSentAndLent) {
    static constexpr std::array<char, 8 * kib> constant{"write-protected"};
    const Buffer source = Buffer::adopt_read_only(std::as_bytes(std::span(constant)), nullptr);
    join();
    far.post_receive(server_worker->allocate(source.size()));
    get(near.send(source));
    EXPECT_TRUE(same(get(far.receive()).message(), source.bytes()));

    connect();
    const Loan loan = share(source, {.access = Access::read, .path = Path::native});
    const Buffer copy = client_worker->allocate(source.size());
    get(client.read(copy, loan.region));
    EXPECT_TRUE(same(copy.bytes(), source.bytes()));
}

TEST_F(RawData, MemoryStaysHeldIfTheDeviceKeepsItsKeyBeyondTheConnection) {
    for (const int refusal : {EBUSY, EIO}) {
        join_by_hand();
        std::weak_ptr<void> owner;
        const verbs::Exposure exposure = far.expose(adopted(kib, &owner));
        spy.deregistration_error = refusal;
        far.abort();
        spy.deregistration_error = 0;
        EXPECT_EQ(owner.expired(), refusal == EIO);  // which is how a removed device answers
    }
}

TEST_F(RawData, AWriteToMemoryExposedForReadingEndsTheConnection) {
    join();
    const Buffer memory = server_worker->allocate(64);
    const verbs::Exposure exposure = far.expose(memory, Access::read);
    EXPECT_TRUE(fails(near.write(patterned(*client_worker, 64, 1), exposure.remote()), Errc::access_denied));
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
    EXPECT_EQ(near.state().stage, Stage::ended);
    EXPECT_TRUE(has_failed(near.receive(), Errc::access_denied));
    until([&] { return !exposure; });
}

TEST_F(RawData, ThePeersDisconnectDoesNotHideTheFailureThatCausedIt) {
    join();
    const verbs::Exposure exposure = far.expose(server_worker->allocate(64), Access::read);
    stall(client_worker);
    Operation<void> write = near.write(client_worker->allocate(64), exposure.remote());
    until([&] { return near.state().stage == Stage::failed; });
    far.abort();
    let_run(100ms);
    resume();
    EXPECT_TRUE(fails(std::move(write), Errc::access_denied));
}

TEST_F(RawData, AMessageThatIsTooLongEndsTheConnectionAfterTheEarlierOnes) {
    join_by_hand();
    for (int i = 0; i < 2; ++i) far.post_receive(server_worker->allocate(8));
    get(near.send(client_worker->copy("fits")));
    EXPECT_TRUE(fails(near.send(client_worker->copy("does not fit")), Errc::protocol_error));
    until([&] { return far.state().stage == Stage::ended; });
    EXPECT_EQ(text_in(get(far.receive()).message()), "fits");
    EXPECT_FALSE(finish(far.receive()));
}

TEST_F(RawData, NothingLandsOnceMemoryIsWithdrawnEvenHalfWay) {
    join();
    constexpr std::size_t size = 256 * kib;
    const Buffer memory = server_worker->allocate(size), source = patterned(*client_worker, size, 1);
    verbs::Exposure exposure = far.expose(memory);
    Operation<void> settled = server_worker->settled(memory);
    std::vector<Operation<void>> writes(200);
    for (Operation<void>& write : writes) write = near.write(source, exposure.remote());
    until_ready(writes.front());
    EXPECT_FALSE(settled.ready());

    exposure.withdraw();
    fill(memory, 0);
    EXPECT_TRUE(fails(std::move(writes.back()), Errc::access_denied));
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
    get(std::move(settled));
}

}  // namespace
}  // namespace belay::test
