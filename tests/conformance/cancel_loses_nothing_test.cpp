// Rules C3 to C6: what cancelling keeps, and what it takes away.

#include "support/fixture.hpp"

#include <stdexcept>

namespace belay::test {
namespace {

class C3 : public Conformance {
protected:
    // `produce(n)` makes the n-th item arrive, `take()` asks for one, and `number(item)` recovers n.
    template <class Produce, class Take, class Number>
    void expect_nothing_lost(Produce produce, Take take, Number number) {
        take().cancel();
        EXPECT_TRUE(fails(take().timeout(1ms), {Errc::timed_out, Effect::none}));

        auto first = take();
        auto second = take();
        for (std::uint32_t n = 1; n <= 4; ++n) produce(n);
        until_ready(second);
        ASSERT_TRUE(first.ready());
        // Handing them back oldest first defeats a queue that merely pushes at its front.
        first = {};
        second = {};
        for (std::uint32_t n = 1; n <= 3; ++n) EXPECT_EQ(number(get(take())), n);

        auto holder = take();
        auto waiter = take();
        until_ready(holder);
        holder = {};
        EXPECT_EQ(number(get(std::move(waiter))), 4U) << "it must pass to a call that is already waiting";
    }
};
BELAY_ON_EVERY_VARIANT(C3);

TEST_P(C3, CancelledReceiveLeavesMessageForNextCall) {
    connect();
    expect_nothing_lost([&](std::uint32_t n) { get(client.send(pattern(n * 40, n))); },
                        [&] { return server.receive(); },
                        [](const Message& message) { return message.size() / 40; });
}

TEST_P(C3, CancelledFilteredReceiveLeavesMessageForNextCall) {
    connect();
    get(client.send("for someone else", Tag{1}));
    expect_nothing_lost([&](std::uint32_t n) { get(client.send(pattern(n, n), Tag{2})); },
                        [&] { return server.receive(TagFilter{2}); },
                        [](const Message& message) { return message.size(); });
    EXPECT_EQ(receive_text(server), "for someone else");
}

TEST_P(C3, CancelledLeaseNotificationLeavesValueForNextCall) {
    connect();
    Loan loan = share(zeroed(*server_worker, 8));
    const Buffer source = zeroed(*client_worker, 8);
    expect_nothing_lost([&](std::uint32_t n) { get(client.write(source, loan.region, {.notify = n})); },
                        [&] { return loan.lease.notification(); }, [](std::uint32_t n) { return n; });
}

TEST_P(C3, CancelledConnectionNotificationLeavesValueForNextCall) {
    connect();
    const RemoteRegion region = get(client.request_region(8));
    const Buffer source = zeroed(*client_worker, 8);
    expect_nothing_lost([&](std::uint32_t n) { get(client.write(source, region, {.notify = n})); },
                        [&] { return server.notification(); }, [](std::uint32_t n) { return n; });
}

TEST_P(C3, CancelledReceiveRegionLeavesRegionForNextCall) {
    connect();
    const Buffer source = zeroed(*client_worker, 1);
    expect_nothing_lost([&](std::uint32_t n) { get(server.offer(zeroed(*server_worker, n))); },
                        [&] { return client.receive_region(); },
                        [&](const RemoteRegion& region) {
                            get(client.write(source, region));
                            return region.size();
                        });
}

TEST_P(C3, CancelledReceiveBufferLeavesBufferForNextCall) {
    connect();
    expect_nothing_lost(
        [&](std::uint32_t n) {
            get(client.hand_back(get(client.request_region(n))));
            until([&] { return server_worker->stats().leases == 0; });
        },
        [&] { return server.receive_buffer(); }, [](const Buffer& buffer) { return buffer.size(); });
}

TEST_P(C3, CancelledAcceptLeavesConnectionForNextCall) {
    listen();
    std::vector<Connection> clients;
    expect_nothing_lost(
        [&](std::uint32_t n) {
            clients.push_back(get(client_worker->connect(listener.address())));
            get(clients.back().send("", Tag{n}));
            get(clients.back().request_region(1));  // answered only once the server's handshake is over
        },
        [&] { return listener.accept(); },
        [&](Connection accepted) { return get(accepted.receive()).tag(); });
}

TEST_P(C3, ReceiveCancelledWhileALargeMessageArrivesLeavesItWhole) {
    connect();
    Operation<void> send = client.send(patterned(*client_worker, variant.large(), 1));
    until([&] {
        const Operation<Message> dropped = server.receive();
        turn();
        return dropped.ready();
    });
    const Message message = get(server.receive());
    EXPECT_TRUE(has_pattern(message.bytes(), variant.large(), 1));
    get(std::move(send));
}

Task<> take_one_and_wait(Connection connection, bool& took) {
    const Message taken = co_await connection.receive();
    took = true;
    co_await connection.receive();
}

TEST_P(C3, WhatATaskHasTakenGoesWithItAndTheRestStays) {
    connect();
    bool took = false;
    Operation<void> task = server_worker->spawn(take_one_and_wait(server, took));
    get(client.send("taken"));
    until([&] { return took; });
    task.cancel();
    get(client.send("left"));
    EXPECT_EQ(receive_text(server), "left");
}

BELAY_SUITE(C4);

template <class T>
bool had_no_effect(const Result<T>& result) {
    return !result && result.error().effect() == Effect::none;
}

TEST_P(C4, CancelledSendArrivesWholeOrNotAtAll) {
    connect();
    for (const std::size_t size : {std::size_t{40}, 100 * kib, variant.large()}) {
        for (const int steps : {0, 1, 3}) {
            SCOPED_TRACE(testing::Message() << size << " bytes, " << steps << " steps");
            const Buffer source = patterned(*client_worker, size, 1);
            Operation<Message> receive = server.receive();
            Operation<void> send = client.send(source);
            for (int step = 0; step < steps; ++step) turn();
            send.cancel();
            const Result<void> result = std::move(send).take();
            until([&] { return !source.busy(); });
            fill(source, 0xee);

            get(client.send("end"));
            const Message first = get(std::move(receive));
            if (first.text() == "end") {
                EXPECT_FALSE(result);
                continue;
            }
            EXPECT_FALSE(had_no_effect(result));
            EXPECT_TRUE(has_pattern(first.bytes(), size, 1));
            EXPECT_EQ(receive_text(server), "end");
        }
    }
}

TEST_P(C4, OfferCancelledWhileQueuedNeverArrives) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    std::size_t sent = 0;
    Operation<void> offer;
    for (; sent < 20'000; ++sent) {
        offer = server.offer(memory.slice(0, 1), checked_lease);
        if (held_back(offer)) break;
    }
    offer.cancel();
    ASSERT_TRUE(has_failed(std::move(offer), {Errc::cancelled, Effect::none}));

    Operation<void> last = server.offer(memory);
    for (std::size_t i = 0; i < sent; ++i) ASSERT_EQ(get(client.receive_region()).size(), 1U);
    EXPECT_EQ(get(client.receive_region()).size(), 64U);
    until([&] { return server_worker->stats().leases == 0; });
}

TEST_P(C4, OfferCancelledAtOnceIsUsableOrAbsent) {
    connect();
    Operation<void> offer = server.offer(patterned(*server_worker, 64, 1));
    offer.cancel();
    const Result<void> result = std::move(offer).take();
    get(server.offer(zeroed(*server_worker, 1)));

    const RemoteRegion first = get(client.receive_region());
    if (first.size() == 1) {
        EXPECT_FALSE(result);
        return;
    }
    EXPECT_FALSE(had_no_effect(result));
    const Buffer local = zeroed(*client_worker, 64);
    get(client.read(local, first));
    EXPECT_TRUE(has_pattern(local, 64, 1));
}

TEST_P(C4, HandBackCancelledWhileWaitingLeavesTheRegionUsable) {
    connect();
    const RemoteRegion region = get(client.request_region(64, checked_lease));
    stall(server_worker);
    Operation<void> write = client.write(patterned(*client_worker, 64, 1), region);
    Operation<void> hand_back = client.hand_back(region);
    EXPECT_TRUE(fails(std::move(hand_back).timeout(1ms), {Errc::timed_out, Effect::none}));

    resume();
    get(std::move(write));
    Operation<Buffer> returned = server.receive_buffer();
    get(client.write(patterned(*client_worker, 64, 2), region));
    let_run();
    EXPECT_FALSE(returned.ready());
    get(client.hand_back(region));
    EXPECT_TRUE(has_pattern(get(std::move(returned)), 64, 2));
}

TEST_P(C4, HandBackCancelledAtOnceArrivesExactlyOnceOrNotAtAll) {
    connect();
    const RemoteRegion region = get(client.request_region(64));
    get(client.write(patterned(*client_worker, 64, 1), region));
    Operation<void> hand_back = client.hand_back(region);
    hand_back.cancel();
    if (had_no_effect(std::move(hand_back).take())) get(client.hand_back(region));
    EXPECT_TRUE(has_pattern(get(server.receive_buffer()), 64, 1));
    EXPECT_TRUE(fails(server.receive_buffer().timeout(15ms), Errc::timed_out));
}

class C5 : public Conformance {
protected:
    // Cancels after no poll, then after one, and so on until the operation wins, whose result it returns.
    template <class Begin>
    auto cancel_at_every_step(Begin begin, const std::function<bool()>& nothing_left) {
        for (int steps = 0; steps < 1000; steps += 1 + steps / 8) {
            auto operation = begin();
            for (int step = 0; step < steps; ++step) {
                stall(step % 2 == 0 ? server_worker : client_worker);
                advance();
            }
            resume();
            if (operation.ready()) return get(std::move(operation));
            operation.cancel();
            EXPECT_TRUE(has_failed(std::move(operation), Errc::cancelled));
            let_run(5ms);
            if (!eventually(nothing_left)) give_up("something is left after step " + std::to_string(steps));
        }
        give_up("the operation never finished");
    }
};
BELAY_ON_EVERY_VARIANT(C5);

TEST_P(C5, CancelledConnectLeavesNothingOnEitherSide) {
    listen();
    client =
        cancel_at_every_step([&] { return client_worker->connect(listener.address()); },
                             [&] { return holds_nothing(*client_worker) && holds_nothing(*server_worker); });
    server = get(listener.accept());
    EXPECT_TRUE(still_connected());
}

TEST_P(C5, CancelledLendLeavesNothing) {
    connect();
    std::weak_ptr<void> owner;
    server.lend(adopted(4 * kib, &owner)).cancel();
    server.lend(zeroed(*server_worker, 4 * kib)).cancel();
    EXPECT_TRUE(eventually([&] { return owner.expired() && server_worker->stats().leases == 0; }));
    EXPECT_TRUE(still_connected());
}

TEST_P(C5, CancelledOpenLeavesTheTokenGood) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Lease lease = get(server.lend(memory));
    Operation<LeaseEnd> ended = lease.ended();
    RemoteRegion region =
        cancel_at_every_step([&] { return client.open(lease.token()); }, [&] { return !ended.ready(); });
    get(client.write(patterned(*client_worker, 64, 1), region));
    EXPECT_TRUE(has_pattern(memory, 64, 1));
    region = {};
    EXPECT_EQ(get(std::move(ended)), LeaseEnd::released) << "no cancelled open may keep a hold on it";
}

TEST_P(C5, CancelledRequestRegionLeavesNothingOnEitherSide) {
    connect();
    const Stats before = server_worker->stats();
    const RemoteRegion region =
        cancel_at_every_step([&] { return client.request_region(64 * kib); },
                             [&] {
                                 const Stats now = server_worker->stats();
                                 return now.leases == 0 && now.bytes_allocated == before.bytes_allocated &&
                                        now.bytes_for_peers == before.bytes_for_peers;
                             });
    EXPECT_EQ(region.size(), 64 * kib);
}

TEST_P(C5, CancelledRevokeStillRevokes) {
    connect();
    Loan loan = share(zeroed(*server_worker, 64));
    loan.lease.revoke().cancel();
    EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::revoked);
    EXPECT_TRUE(fails(client.write(zeroed(*client_worker, 64), loan.region), Errc::revoked));
}

TEST_P(C5, CancelledEndedLeavesTheLeaseAlone) {
    connect();
    Loan loan = share(zeroed(*server_worker, 64));
    EXPECT_TRUE(fails(loan.lease.ended().timeout(1ms), Errc::timed_out));
    EXPECT_TRUE(finish(client.write(zeroed(*client_worker, 64), loan.region)));
}

TEST_P(C5, CancelledFlushLeavesTheWorkAlone) {
    connect();
    const Loan loan = share(zeroed(*server_worker, 64), checked_lease);
    stall(server_worker);
    Operation<void> write = client.write(zeroed(*client_worker, 64), loan.region);
    EXPECT_TRUE(fails(client.flush().timeout(1ms), Errc::timed_out));
    resume();
    EXPECT_TRUE(finish(std::move(write)));
}

TEST_P(C5, CancelledCloseStillCloses) {
    connect();
    stall(server_worker);
    client.send("last words").detach();
    EXPECT_TRUE(fails(client.close().timeout(1ms), Errc::timed_out));
    resume();
    EXPECT_EQ(receive_text(server), "last words");
    EXPECT_TRUE(fails(server.receive(), Errc::closed));
}

class C6 : public Conformance {
protected:
    C6() {
        server_options.on_unhandled_exception = [this](std::exception_ptr exception) {
            unhandled.push_back(std::move(exception));
        };
    }
    std::vector<std::exception_ptr> unhandled;
};
BELAY_ON_EVERY_VARIANT(C6);

Task<> lend_and_wait(Connection connection, Buffer memory) {
    const Lease lease = co_await connection.lend(std::move(memory));
    co_await connection.receive();
}

Task<> nest(Task<> inner, std::shared_ptr<void> /*kept by the frame*/) { co_await std::move(inner); }

TEST_P(C6, CancellingASuspendedTaskDestroysItsFrames) {
    connect();
    auto witness = std::make_shared<int>();
    const std::weak_ptr<void> frame = witness;
    Operation<void> task =
        server_worker->spawn(nest(lend_and_wait(server, zeroed(*server_worker, 64)), std::move(witness)));
    until([&] { return server_worker->stats().leases == 1; });
    task.cancel();
    EXPECT_TRUE(has_failed(std::move(task), Errc::cancelled));
    EXPECT_TRUE(frame.expired());
    until([&] { return server_worker->stats().leases == 0; });
    EXPECT_TRUE(still_connected());
}

Task<> cancel_self(Connection connection, Operation<void>& self, std::weak_ptr<void> frame,
                   std::string& log) {
    co_await connection.receive();
    self.cancel();
    log += frame.expired() ? "destroyed while running" : "ran on";
    co_await connection.receive();
    log += ", past its suspension point";
}

TEST_P(C6, ATaskCancelledWhileRunningLastsUntilItsNextSuspensionPoint) {
    connect();
    auto witness = std::make_shared<int>();
    const std::weak_ptr<void> frame = witness;
    std::string log;
    Operation<void> task;
    task = server_worker->spawn(nest(cancel_self(server, task, frame, log), std::move(witness)));
    get(client.send("first"));
    get(client.send("second"));
    until([&] { return frame.expired(); });
    EXPECT_EQ(log, "ran on");
    EXPECT_EQ(receive_text(server), "second");
}

Task<> throw_on_message(Connection connection) {
    co_await connection.receive();
    throw std::domain_error("thrown by a task");
}

Task<std::string> catch_from(Operation<void> task) {
    try {
        co_await task;
    } catch (const std::domain_error& error) {
        co_return error.what();
    }
    co_return "nothing";
}

TEST_P(C6, ATasksExceptionIsRethrownToItsAwaiter) {
    connect();
    Operation<std::string> catcher =
        server_worker->spawn(catch_from(server_worker->spawn(nest(throw_on_message(server), nullptr))));
    get(client.send("go"));
    EXPECT_EQ(get(std::move(catcher)), "thrown by a task");
    let_run();
    EXPECT_TRUE(unhandled.empty());
}

TEST_P(C6, AnExceptionThatNobodyAwaitsReachesTheHandler) {
    connect();
    server_worker->spawn(throw_on_message(server)).detach();
    Operation<void> ignored = server_worker->spawn(throw_on_message(server));
    get(client.send("go"));
    get(client.send("go"));
    until_ready(ignored);
    ignored = {};
    until([&] { return unhandled.size() == 2; });
    for (const auto& exception : unhandled)
        EXPECT_THROW(std::rethrow_exception(exception), std::domain_error);
    EXPECT_EQ(server_worker->stats().unhandled_exceptions, 2U);
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
