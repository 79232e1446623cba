// Rules F1 to F3: peers that die, stall or talk nonsense, and handles that go with work in flight.

#include "support/fixture.hpp"

#include <sys/socket.h>

#include <random>

namespace belay::test {
namespace {

BELAY_SUITE(F1);

TEST_P(F1, EveryPendingOperationFailsWithinASecondOfThePeersDeath) {
    use_small_window();
    const auto child = connect_to_peer(only_serve);
    const RemoteRegion region = get(client.request_region(variant.large(), checked_lease));
    Lease lease = get(client.lend(zeroed(*client_worker, 64)));
    const Buffer source = zeroed(*client_worker, variant.large());
    child->stop();
    // Braces, because they make the calls in this order.
    auto pending = std::tuple{client.write(source, region),
                              client.read(zeroed(*client_worker, 64), region),
                              client.fetch_add(region, 1),
                              client.send(source),
                              client.flush(),
                              client.receive(),
                              client.receive_region(),
                              client.receive_buffer(),
                              client.notification(),
                              lease.notification(),
                              client.open(Token{}),
                              client.request_region(64),
                              client.hand_back(region)};
    let_run();
    child->kill();

    std::apply(
        [&](auto&... operations) {
            EXPECT_TRUE(eventually([&] { return (operations.ready() && ...); }, stretched(1s)));
            for (const Check& check : {has_failed(std::move(operations), Errc::peer_lost)...})
                EXPECT_TRUE(check);
        },
        pending);
    EXPECT_TRUE(fails(client.send("later"), {Errc::peer_lost, client.info().peer}));
    EXPECT_TRUE(fails(client.close(), Errc::peer_lost));
    EXPECT_EQ(get(lease.ended()), LeaseEnd::disconnected);
    get(client_worker->settled(source));
}

TEST_P(F1, WhatHadArrivedCanStillBeReceived) {
    const auto child = connect_to_peer([](Worker& worker, Connection connection) -> Task<> {
        for (std::uint64_t i = 0; i < 5; ++i) co_await connection.send(pattern(1000, i), Tag{i});
        co_await only_serve(worker, connection);
    });
    get(client.receive(TagFilter{4}));
    child->kill();
    EXPECT_TRUE(fails(client.receive(TagFilter{5}), Errc::peer_lost));
    for (std::uint64_t i = 0; i < 4; ++i) EXPECT_TRUE(has_pattern(get(client.receive()).buffer(), 1000, i));
    EXPECT_TRUE(fails(client.receive(), Errc::peer_lost));
}

TEST_P(F1, AbortCancelsOurWorkAndIsPeerLostToThePeer) {
    connect();
    Operation<Message> ours = client.receive();
    Operation<Message> theirs = server.receive();
    client.abort();
    EXPECT_TRUE(has_failed(std::move(ours), Errc::cancelled));
    EXPECT_TRUE(fails(std::move(theirs), Errc::peer_lost));
    EXPECT_FALSE(finish(client.send("too late")));
}

BELAY_SUITE(F2);

TEST_P(F2, NothingThatAPeerQueuesExceedsTheMemoryLimit) {
    server_options.peer_memory_limit = mib;
    connect();
    const Buffer source = zeroed(*client_worker, 300 * kib);
    std::vector<Operation<void>> sends(20);
    for (auto& send : sends) send = client.send(source);
    std::vector<Operation<RemoteRegion>> requests(20);
    for (auto& request : requests) request = client.request_region(100 * kib);
    let_run();
    EXPECT_FALSE(sends.back().ready());
    EXPECT_LE(server_worker->stats().bytes_for_peers, mib);
    // The pool rounds sizes up.
    EXPECT_LE(server_worker->stats().bytes_allocated, 2 * mib);

    requests.clear();
    for (std::size_t i = 0; i < sends.size(); ++i) EXPECT_EQ(get(server.receive()).size(), 300 * kib);
    get_all(sends);
}

TEST_P(F2, AMessageBeyondTheMemoryLimitIsTooLarge) {
    server_options.peer_memory_limit = mib;
    connect();
    EXPECT_TRUE(fails(client.send(zeroed(*client_worker, mib + 1)), Errc::too_large));
    EXPECT_TRUE(still_connected());
}

// Passes bytes between the client and the listener, and can damage those bound for the listener.
class F2Stream : public OverTcp {
protected:
    void connect_through_relay() {
        const Socket door = Socket::listening(test_host());
        Operation<Connection> connect = client_worker->connect(address(door.port()));
        until([&] { return static_cast<bool>(near_ = door.accept()); });
        far_ = Socket::connected(test_host(), port_of(listener.address()));
        upstream.clear();
        downstream_.clear();
        client = through_relay(std::move(connect));
        server = through_relay(listener.accept());
    }
    void relay() {
        near_.receive(upstream);
        far_.receive(downstream_);
        upstream.erase(0, far_.send(upstream));
        downstream_.erase(0, near_.send(downstream_));
    }
    template <class T>
    T through_relay(Operation<T> operation) {
        until([&] { return relay(), operation.ready(); });
        return get(std::move(operation));
    }
    // Takes what the client has sent into `upstream`, without passing it on.
    void intercept() {
        let_run(1ms);
        near_.receive(upstream);
    }
    void hang_up() { ::shutdown(far_.fd(), SHUT_WR); }

    std::string upstream;

private:
    Socket near_, far_;
    std::string downstream_;
};

TEST_F(F2Stream, ADamagedStreamReachesNothingThatWasNotLent) {
    server_options.peer_memory_limit = mib;
    listen();
    Link bystander = link();
    const Buffer whole = zeroed(*server_worker, 3 * kib);
    const Buffer source = patterned(*client_worker, 24, 1);
    for (unsigned seed = 0; seed < 60; ++seed) {
        SCOPED_TRACE(testing::Message() << "seed " << seed);
        connect_through_relay();
        Lease lease = get(server.lend(whole.slice(kib, kib), checked_lease));
        const RemoteRegion region = through_relay(client.open(lease.token()));
        client.write(source, region.slice(1000, 24), {.notify = 1}).detach();
        client.read(zeroed(*client_worker, 24), region).detach();
        client.fetch_add(region.slice(1016, 8), 1).detach();
        client.send("a message").detach();
        client.request_region(64).detach();
        client.offer(source).detach();
        intercept();
        ASSERT_FALSE(upstream.empty());

        std::mt19937 random(seed);
        for (unsigned hits = 1 + seed % 4; hits > 0; --hits) {
            upstream[random() % upstream.size()] = static_cast<char>(random());
        }
        relay();
        let_run(1ms);
        EXPECT_LE(server_worker->stats().bytes_for_peers, 2 * mib) << "this peer and the bystander";
        hang_up();
        get(lease.ended());
        client.abort();
        EXPECT_TRUE(filled_with(whole.slice(0, kib), 0));
        EXPECT_TRUE(filled_with(whole.slice(2 * kib, kib), 0));
    }
    EXPECT_TRUE(talks(bystander.client, bystander.server));
}

TEST_F(F2Stream, NonsenseIsAProtocolError) {
    listen();
    connect_through_relay();
    upstream.assign(256, '\xff');
    relay();
    EXPECT_TRUE(fails(server.receive(), Errc::protocol_error));
    client.abort();
}

BELAY_SUITE(F3);

TEST_P(F3, DestroyingAWorkerWithWorkInFlightTakesBoundedTime) {
    client_options.linger = 20ms;
    client_options.revoke_grace = 20ms;
    connect();
    const Loan loan = share(zeroed(*server_worker, variant.large()), checked_lease);
    Operation<void> write = client.write(zeroed(*client_worker, variant.large()), loan.region);
    Operation<void> read = client.read(adopted(64 * kib), loan.region);
    Operation<Message> receive = client.receive();
    const auto calls = std::make_shared<int>(0);
    client.receive().then([calls](Result<Message> result) { *calls += result ? 100 : 1; });

    const auto began = now();
    client_worker.reset();
    EXPECT_LT(now() - began, patience / 4);
    EXPECT_EQ(*calls, 1);
    EXPECT_TRUE(write.ready() && read.ready() && receive.ready());
    EXPECT_FALSE(finish(server.receive()));
}

TEST_P(F3, AWorkerThatIsDestroyedFencesWhatItLent) {
    server_options.linger = 20ms;
    server_options.revoke_grace = 20ms;
    connect();
    const Buffer memory = adopted(64);
    const Loan loan = share(memory);
    server_worker.reset();

    EXPECT_FALSE(memory.busy()) << "a peer that is not copying can always be fenced";
    EXPECT_FALSE(finish(client.write(patterned(*client_worker, 64, 1), loan.region)));
    EXPECT_TRUE(filled_with(memory, 0));
}

TEST_P(F3, HandlesThatOutliveTheirWorkerAreSafe) {
    server_options.linger = 0ms;
    connect();
    Loan loan = share(zeroed(*server_worker, 64));
    const RemoteRegion region = get(server.request_region(64));
    const Buffer buffer = patterned(*server_worker, 5000, 1);
    for (int i = 0; i < 2; ++i) get(client.send(pattern(5000, 2)));
    const Message message = get(server.receive());
    const Operation<Message> never_taken = server.receive();
    until_ready(never_taken);
    const Operation<Connection> accept = listener.accept();
    const WorkerRef ref = server_worker->ref();
    server_worker.reset();

    EXPECT_TRUE(has_pattern(buffer, 5000, 1));
    EXPECT_TRUE(has_pattern(message.bytes(), 5000, 2));
    EXPECT_FALSE(ref.post([] {}));
    EXPECT_FALSE(finish(server.send("too late")));
    EXPECT_FALSE(finish(server.write(buffer.slice(0, 64), region)));
    EXPECT_FALSE(finish(listener.accept()));
    EXPECT_TRUE(loan.lease.revoke().ready());
    EXPECT_EQ(server.info().transport, variant.transport);
    server.abort();
}

TEST_P(F3, DroppingOrAbortingAConnectionWithWorkInFlightIsSafe) {
    for (const bool abort : {false, true}) {
        connect();
        const Loan loan = share(zeroed(*server_worker, variant.large()));
        std::weak_ptr<void> source, target;
        client.write(adopted(variant.large(), &source), loan.region).detach();
        client.read(adopted(variant.large(), &target), loan.region).detach();
        server.send(zeroed(*server_worker, variant.large())).detach();
        turn();
        if (abort) client.abort();
        client = {};
        EXPECT_TRUE(eventually([&] { return source.expired() && target.expired(); }));
    }
}

}  // namespace
}  // namespace belay::test
