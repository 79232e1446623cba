// Ways of driving a worker. Unlike the fixture's polling, each of these hangs on a lost wake-up.

#include "support/fixture.hpp"

#include <sys/epoll.h>

#include <thread>

namespace belay::test {
namespace {

constexpr int rounds = 40;

// A pause now and then lets the other end fall asleep.
Task<> pause_sometimes(Worker& worker, int round) {
    if (round % 8 == 0) co_await worker.sleep(2ms);
}

// Answers a message with a message, and a notifying write with a revocation.
Task<> answer(Worker& worker, Connection connection) {
    for (int round = 0; round < rounds; ++round) {
        Message request = co_await connection.receive();
        co_await pause_sometimes(worker, round);
        Buffer contents = std::move(request).buffer();
        co_await connection.send(contents);
    }
    Lease lease = co_await connection.lend(worker.allocate(mib));
    const Token token = lease.token();
    co_await connection.send(token.bytes);
    co_await lease.notification();
    co_await connection.receive();
    co_await lease.revoke();
    co_await connection.close();
}

Task<int> ask(Worker& worker, Connection connection) {
    int echoed = 0;
    for (int round = 0; round < rounds; ++round) {
        const Buffer request = patterned(worker, round == 9 ? mib : 16, round);
        co_await pause_sometimes(worker, round + 4);
        co_await connection.send(request);
        const Message reply = co_await connection.receive();
        if (same(reply.bytes(), request.bytes())) ++echoed;
    }
    const Message token = co_await connection.receive();
    const RemoteRegion region = co_await connection.open(token.load<Token>());
    co_await worker.sleep(2ms);
    co_await connection.write(worker.allocate(mib), region, {.notify = 1});
    co_await connection.send("written");
    const Result<Message> end = co_await connection.receive().result();
    EXPECT_TRUE(failed(end, Errc::closed));
    co_return echoed;
}

class Driving : public Conformance {
protected:
    std::unique_ptr<PeerProgram> connect_to_answerer(Polling polling) {
        set_both(&Options::polling, polling);
        return connect_to_peer([](Worker& worker, Connection connection) -> Task<> {
            co_await worker.spawn(answer(worker, connection)).timeout(patience);
        });
    }
    void converse(Polling polling) {
        const auto child = connect_to_answerer(polling);
        EXPECT_EQ(client_worker->run(client_worker->spawn(ask(*client_worker, client)).timeout(patience)),
                  rounds);
        EXPECT_EQ(exit_status(*child), 0);
    }
};
BELAY_ON_EVERY_VARIANT(Driving);

TEST_P(Driving, AdaptivePollingMissesNothing) { converse(Polling::adaptive); }
TEST_P(Driving, BusyPollingMissesNothing) { converse(Polling::busy); }
TEST_P(Driving, BlockingPollingMissesNothing) { converse(Polling::blocking); }

TEST_P(Driving, AForeignEpollLoopMissesNothing) {
    BELAY_SKIP_IF_SIMULATED("descriptor for a foreign loop to wait on");
    const auto child = connect_to_answerer(Polling::blocking);
    const Socket epoll(::epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{.events = EPOLLIN, .data = {}};
    ASSERT_EQ(::epoll_ctl(epoll.fd(), EPOLL_CTL_ADD, client_worker->fd(), &event), 0);

    Operation<int> conversation = client_worker->spawn(ask(*client_worker, client));
    int sleeps = 0;
    for (const auto end = Clock::now() + patience; !conversation.ready() && Clock::now() < end;) {
        if (client_worker->poll() > 0 || conversation.ready() || !client_worker->arm()) continue;
        ASSERT_EQ(TEMP_FAILURE_RETRY(::epoll_wait(epoll.fd(), &event, 1, static_cast<int>(patience / 1ms))),
                  1);
        ++sleeps;
    }
    EXPECT_EQ(get(std::move(conversation)), rounds);
    EXPECT_GT(sleeps, 0);
    EXPECT_EQ(exit_status(*child), 0);
}

TEST_P(Driving, WorkersOnTwoThreadsTalk) {
    BELAY_SKIP_IF_SIMULATED("second thread");
    client_worker.emplace(client_options);
    Promise<std::string> where = client_worker->promise<std::string>();
    std::jthread other([&] {
        Worker worker(server_options);
        Listener door = worker.listen(address());
        where.set(door.address());
        EXPECT_NO_THROW(worker.run(
            worker.spawn(answer(worker, worker.run(door.accept().timeout(patience)))).timeout(patience)));
    });
    client = get(client_worker->connect(get(where.operation())));
    EXPECT_EQ(client_worker->run(client_worker->spawn(ask(*client_worker, client)).timeout(patience)),
              rounds);
    until([&] { return client_worker->stats().connections == 0; });
}

Task<> write_until(Connection connection, Buffer source, RemoteRegion region, const Operation<void>& timer) {
    for (const auto end = Clock::now() + patience; !timer.ready() && Clock::now() < end;) {
        co_await connection.write(source, region);
    }
}

TEST_P(Driving, OperationsThatFinishAtOnceDoNotStarveTimers) {
    connect();
    const RemoteRegion region = get(client.request_region(8));
    const Operation<void> timer = client_worker->sleep(5ms);
    get(client_worker->spawn(write_until(client, client_worker->allocate(8), region, timer)));
    EXPECT_TRUE(timer.ready());
}

Task<std::size_t> which(Operation<Message>& message, Operation<std::uint32_t>& notification) {
    co_return co_await first_of(message, notification);
}

TEST_P(Driving, FirstOfWaitsOnSeveralKindsOfInput) {
    connect();
    const RemoteRegion region = get(client.request_region(8));
    Operation<Message> message = server.receive();
    Operation<std::uint32_t> notification = server.notification();
    Operation<std::size_t> first = server_worker->spawn(which(message, notification));
    get(client.write(client_worker->allocate(8), region, {.notify = 4}));
    EXPECT_EQ(get(std::move(first)), 1U);
    EXPECT_EQ(get(std::move(notification)), 4U);
    get(client.send("", Tag{6}));
    EXPECT_EQ(get(std::move(message)).tag(), 6U);
}

Task<int> count_spent_handles(Connection connection, int sends) {
    int spent = 0;
    for (int i = 0; i < sends; ++i) {
        Operation<void> send = connection.send("");
        co_await send;
        spent += send.ready() && !send ? 1 : 0;
    }
    co_return spent;
}

TEST_P(Driving, AnAwaitedSendIsReadyAndTakenWhetherOrNotItSuspended) {
    connect();
    EXPECT_EQ(get(client_worker->spawn(count_spent_handles(client, 600))), 600);
}

}  // namespace
}  // namespace belay::test
