// Receiving into the caller's buffer, and in batches.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

BELAY_SUITE(ReceiveInto);

TEST_P(ReceiveInto, TheMessageIsTheStartOfTheBufferWhicheverComesFirst) {
    connect();
    const Buffer destination = adopted(600 * kib);
    for (const bool message_first : {false, true}) {
        for (const std::size_t size : {std::size_t{0}, std::size_t{8}, 20 * kib, destination.size()}) {
            fill(destination, 0);
            const std::uint64_t arrived = server.counters().messages_received;
            Operation<void> send = client.send(pattern(size, size), Tag{size});
            if (message_first) until([&] { return server.counters().messages_received > arrived; });
            Message message = get(server.receive_into(destination));
            EXPECT_EQ(message.tag(), size);
            const Buffer contents = std::move(message).buffer();
            EXPECT_EQ(address_of(contents), address_of(destination));
            EXPECT_TRUE(has_pattern(contents, size, size));
            EXPECT_TRUE(filled_with(destination.slice(size, destination.size() - size), 0));
        }
    }
}

TEST_P(ReceiveInto, OneThatWaitsNeedsNoMemoryOfThePool) {
    BELAY_SKIP_ON_GPU("a message for a GPU is put together in the pool");
    connect();
    Operation<Message> other = server.receive_into(adopted(kib), {2});
    Operation<Message> receive = server.receive_into(adopted(mib), {1});
    const Operation<void> send = client.send(pattern(mib, 1), Tag{1});
    until_ready(receive);
    EXPECT_EQ(server_worker->stats().bytes_mapped, 0U);
    EXPECT_FALSE(other.ready());
}

TEST_P(ReceiveInto, AMessageThatDoesNotFitStaysUnread) {
    connect();
    const Buffer small = adopted(100);
    Operation<Message> receive = server.receive_into(small);
    get(client.send(pattern(101, 1)));
    EXPECT_TRUE(fails(std::move(receive), {Errc::too_large, "has 101 bytes"}));
    EXPECT_TRUE(fails(server.receive_into(small), {Errc::too_large, Effect::none}));
    EXPECT_TRUE(filled_with(small, 0));
    EXPECT_EQ(get(server.receive()).size(), 101U);
}

TEST_P(ReceiveInto, MemoryThatCannotBeWrittenIsRefused) {
    connect();
    static constexpr std::array<std::byte, 8> constant{};
    EXPECT_TRUE(has_failed(server.receive_into(Buffer()), Errc::invalid_argument));
    EXPECT_TRUE(
        has_failed(server.receive_into(Buffer::adopt_read_only(constant, nullptr)), Errc::access_denied));
}

TEST_P(ReceiveInto, C3CancellingAtAnyStepLosesNothingAndFreesTheMemoryAtOnce) {
    connect();
    const std::size_t size = variant.large();
    const Buffer source = patterned(*client_worker, size, 1), destination = adopted(size);
    bool finished = false;
    for (int steps = 0; !finished; steps += 1 + (steps / 2)) {
        Operation<Message> receive = server.receive_into(destination);
        Operation<void> send = client.send(source, Tag{7});
        Operation<void> next = client.send("next");
        for (int step = 0; step < steps && !receive.ready(); ++step) advance();
        finished = receive.ready();
        receive = {};
        if (testing_gpu_memory()) get(server_worker->not_busy(destination));  // Rule G3.
        fill(destination, 0xee);

        const Message message = get(server.receive());
        ASSERT_EQ(message.tag(), 7U);
        ASSERT_TRUE(same(message.bytes(), source)) << "after " << steps << " steps";
        ASSERT_EQ(receive_text(server), "next");
        ASSERT_TRUE(filled_with(destination, 0xee)) << "after " << steps << " steps";
    }
}

TEST_P(ReceiveInto, TheMemoryIsHeldWhileItWaitsAndFreedByTheConnectionsEnd) {
    connect();
    std::weak_ptr<void> owner;
    Buffer destination = adopted(variant.large(), &owner);
    server.receive_into(destination).detach();
    EXPECT_TRUE(destination.busy());
    destination = {};
    client.send(zeroed(*client_worker, variant.large())).detach();
    turn();
    client.abort();
    until([&] { return owner.expired(); });
}

TEST_P(ReceiveInto, ACloseAtAnyStepEndsItCleanly) {
    listen();
    const Buffer source = patterned(*client_worker, 100 * kib, 1), destination = adopted(100 * kib);
    bool finished = false;
    for (int steps = 0; !finished; steps += 1 + (steps / 2)) {
        Link ends = link();
        Operation<Message> receive = ends.server.receive_into(destination);
        const Operation<void> send = ends.client.send(source);
        for (int step = 0; step < steps && !receive.ready(); ++step) {
            poll_only(server_worker);
            poll_only(client_worker);
        }
        finished = receive.ready();
        get(ends.server.close());
        Result<Message> result = finish(std::move(receive));
        EXPECT_TRUE(result ? same(std::move(*result).buffer(), source) : failed(result, Errc::closed));
    }
}

BELAY_SUITE(ReceiveBatch);

TEST_P(ReceiveBatch, GivesWhatHasArrivedInOrderAndLosesNothingToACancel) {
    connect();
    for (std::uint64_t tag = 0; tag < 10; ++tag) get(client.send(pattern(tag * 30, tag), Tag{tag}));
    until([&] { return server.counters().messages_received == 10; });
    const auto tags_of = [](const std::vector<Message>& batch) {
        std::vector<std::uint64_t> tags;
        for (const Message& message : batch) {
            EXPECT_TRUE(has_pattern(message.bytes(), message.tag() * 30, message.tag()));
            tags.push_back(message.tag());
        }
        return tags;
    };

    EXPECT_TRUE(server.receive_batch(6).ready());
    EXPECT_EQ(tags_of(get(server.receive_batch(3, {1, 1}))), (std::vector<std::uint64_t>{1, 3, 5}));
    EXPECT_EQ(tags_of(get(server.receive_batch(2))), (std::vector<std::uint64_t>{0, 2}));
    EXPECT_EQ(tags_of(get(server.receive_batch(100))), (std::vector<std::uint64_t>{4, 6, 7, 8, 9}));
}

TEST_P(ReceiveBatch, WaitsForOneAndFailsAtTheEnd) {
    connect();
    EXPECT_TRUE(has_failed(server.receive_batch(0), Errc::invalid_argument));
    EXPECT_TRUE(fails(server.receive_batch(5).timeout(1ms), {Errc::timed_out, Effect::none}));
    Operation<std::vector<Message>> batch = server.receive_batch(5);
    get(client.send("only"));
    get(client.close());
    EXPECT_EQ(get(std::move(batch)).size(), 1U);
    EXPECT_TRUE(fails(server.receive_batch(5), Errc::closed));
}

}  // namespace
}  // namespace belay::test
