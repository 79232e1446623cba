// A busy connection takes shorter ways: on shm messages land in place, and on tcp the socket leaves epoll.
// None of that may show.

#include "support/fixture.hpp"

#include <poll.h>

#include <thread>

namespace belay::test {
namespace {

class LongRun : public Conformance {
protected:
    Message pass(std::size_t size, std::uint64_t seed) {
        Operation<void> sent = client.send(patterned(*client_worker, size, seed), Tag{seed});
        Message message = get(server.receive());
        get(std::move(sent));
        return message;
    }
    void connect_and_warm_up() {
        connect();
        for (int count = 0; count < 10; ++count) pass(32 * kib, 0);
        let_run();
    }
};
BELAY_ON_EVERY_VARIANT(LongRun);

TEST_P(LongRun, MessagesThatAreKeptStayIntactEvenAfterTheirWorkerHasGone) {
    connect_and_warm_up();
    const std::array<std::size_t, 7> sizes{65, 4 * kib, 33 * kib, 8, 256 * kib, 1000, (256 * kib) + 1};
    std::vector<Message> kept;
    for (std::uint64_t seed = 0; seed < (variant.transport == "shm" ? 200U : 14U); ++seed) {
        Message message = pass(sizes[seed % sizes.size()], seed);
        if (seed % 3 != 0) kept.push_back(std::move(message));
    }
    client.abort();
    client = server = {};
    listener = {};
    server_worker.reset();
    for (const Message& message : kept)
        EXPECT_TRUE(has_pattern(message.bytes(), sizes[message.tag() % sizes.size()], message.tag()));
    std::jthread([&kept] { kept.clear(); }).join();
}

TEST_P(LongRun, AMessagesBufferTakesAnotherMessageAndCanBeLent) {
    connect_and_warm_up();
    const Buffer first = pass(4 * kib, 1).buffer();
    const Message neighbour = pass(4 * kib, 2);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first.bytes().data()) % (4 * kib), 0U);

    Operation<Message> into = server.receive_into(first);
    get(client.send(patterned(*client_worker, 4 * kib, 3)));
    EXPECT_EQ(get(std::move(into)).size(), 4 * kib);
    EXPECT_TRUE(has_pattern(first.bytes(), 4 * kib, 3));

    Loan loan = share(first);
    get(client.write(patterned(*client_worker, 4 * kib, 4), loan.region));
    get(loan.lease.revoke());
    EXPECT_TRUE(has_pattern(first.bytes(), 4 * kib, 4));
    EXPECT_TRUE(has_pattern(neighbour.bytes(), 4 * kib, 2));
}

// On shm they pile up in the ring, and are delivered in runs.
TEST_P(LongRun, ABacklogKeepsItsOrderThroughOtherSizesAndReceivesThatAreDropped) {
    connect();
    const std::uint64_t count = variant.rdma ? 300 : 3000;
    const auto size_of = [](std::uint64_t seed) { return seed % 211 == 0 ? 300 : seed % 65; };
    for (std::uint64_t sent = 0, received = 0; received < count;) {
        for (const std::uint64_t end = std::min(sent + 700, count); sent < end; ++sent)
            client.send(pattern(size_of(sent), sent), Tag{sent}).detach();
        for (; received < sent; ++received) {
            if (received % 13 == 0) static_cast<void>(server.receive());
            const Message message = get(server.receive());
            ASSERT_EQ(message.tag(), received);
            ASSERT_TRUE(has_pattern(message.bytes(), size_of(received), received));
        }
    }
    EXPECT_EQ(server.counters().messages_received, count);
}

// Every message is looked at within the loop, where those that have landed are released in bulk.
Task<> check_backlog(Connection connection, std::uint64_t from, std::uint64_t to,
                     std::size_t (*size_of)(std::uint64_t), std::vector<Message>& kept) {
    for (std::uint64_t seed = from; seed < to; ++seed) {
        if (seed % 13 == 0) static_cast<void>(connection.receive());
        Message message = co_await connection.receive();
        EXPECT_EQ(message.tag(), seed);
        EXPECT_TRUE(has_pattern(message.bytes(), size_of(seed), seed));
        if (seed % 997 == 0) kept.push_back(std::move(message));
    }
}

TEST_P(LongRun, SoDoesABacklogOfLargerMessagesOfWhichSomeAreKept) {
    connect_and_warm_up();
    const std::uint64_t count = variant.transport == "shm" ? 21'000 : 700;
    const auto size_of = +[](std::uint64_t seed) -> std::size_t {
        return seed % 211 == 0 ? 8 : seed % 101 == 0 ? 20 * kib : 65 + (seed % 400);
    };
    std::vector<Message> kept;
    for (std::uint64_t sent = 0; sent < count; sent += 700) {
        for (std::uint64_t seed = sent; seed < sent + 700; ++seed) {
            const Buffer message = patterned(*client_worker, size_of(seed), seed);
            client.send(message, Tag{seed}).detach();
        }
        get(server_worker->spawn(check_backlog(server, sent, sent + 700, size_of, kept)));
    }
    for (const Message& message : kept)
        EXPECT_TRUE(has_pattern(message.bytes(), size_of(message.tag()), message.tag()));
    EXPECT_EQ(server.counters().messages_received, count + 10);
}

Task<> echo_all(Connection connection) {
    for (;;) {
        Result<Message> message = co_await connection.receive().result();
        if (!message) co_return;
        Buffer contents = std::move(*message).buffer();
        co_await connection.send(contents);
    }
}

Task<> trade(Connection connection, int rounds) {
    for (int round = 0; round < rounds; ++round) {
        co_await connection.send(std::as_bytes(std::span(&round, 1)));
        const Message answer = co_await connection.receive();
        EXPECT_EQ(answer.load<int>(), round);
    }
}

Task<> trade_with_breaks(Worker& worker, Connection connection, std::size_t large, int rounds,
                         PeerProgram& peer) {
    co_await trade(connection, rounds);
    co_await connection.send(patterned(worker, large, 1));
    const Message echo = co_await connection.receive();
    EXPECT_TRUE(has_pattern(echo.bytes(), large, 1));

    co_await trade(connection, rounds);
    co_await worker.sleep(5ms);
    co_await trade(connection, rounds);
    peer.kill();
    const Result<Message> end = co_await connection.receive().result();
    EXPECT_TRUE(failed(end, Errc::peer_lost));
}

TEST_P(LongRun, BulkDataStarvesNoOtherConnectionAndAnArmedWorkerHearsOfMore) {
    if (variant.transport != "tcp") GTEST_SKIP() << "only tcp reads its socket differently for bulk data";
    set_both(&Options::polling, Polling::busy);
    server_options.peer_timeout = client_options.peer_timeout = Duration::max();  // No timer may wake it.
    server_options.pool_idle_time = Duration::max();
    connect();
    Link other = link();
    const auto spin_for = [this](Operation<Message> receiving) {
        for (const auto limit = Clock::now() + patience; !receiving.ready() && Clock::now() < limit;) {
            client_worker->poll();
            server_worker->poll();
        }
        return get(std::move(receiving).timeout(0s));
    };
    for (std::uint64_t seed = 0; seed < 60; ++seed) {
        client.send(patterned(*client_worker, 100 * kib, seed)).detach();
        const Message message = spin_for(server.receive());
        ASSERT_TRUE(has_pattern(message.bytes(), 100 * kib, seed));
    }
    other.client.send("between", {1}).detach();
    EXPECT_EQ(spin_for(other.server.receive()).tag(), 1U);

    while (!server_worker->arm()) server_worker->poll();
    client.send("more", {2}).detach();
    client_worker->poll();
    pollfd armed{server_worker->fd(), POLLIN, 0};
    EXPECT_EQ(::poll(&armed, 1, static_cast<int>(patience / 1ms)), 1);
    EXPECT_EQ(get(server.receive()).tag(), 2U);
}

TEST_P(LongRun, ABriskExchangeGivesWayToALargeMessageToSleepAndToThePeersDeath) {
    const auto peer =
        connect_to_peer([](Worker& /*worker*/, Connection connection) { return echo_all(connection); });
    client_worker->run(client_worker
                           ->spawn(trade_with_breaks(*client_worker, client, variant.large(),
                                                     variant.rdma ? 20 : 300, *peer))
                           .timeout(patience));
}

}  // namespace
}  // namespace belay::test
