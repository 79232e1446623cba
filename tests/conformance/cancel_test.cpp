// The cancelling table, and rules C1 and C2.

#include "support/fixture.hpp"

#include <stop_token>
#include <thread>

namespace belay::test {
namespace {

Task<> await_owned(Operation<void> operation) { co_await operation; }

Task<> flag_when_over(Operation<Message>& operation, bool& over) {
    static_cast<void>(co_await operation.result());
    over = true;
}

enum class Way { cancel, timeout, stop_token, drop, destroy_awaiter };
constexpr std::array every_way = {Way::cancel, Way::timeout, Way::stop_token, Way::drop,
                                  Way::destroy_awaiter};

class Cancelling : public Conformance {
protected:
    // Checks the result too, for the ways that leave one.
    void cancel_by(Way way, Operation<void> operation, Effect effect) {
        ASSERT_FALSE(operation.ready());
        switch (way) {
            case Way::cancel:
                operation.cancel();
                EXPECT_TRUE(has_failed(std::move(operation), {Errc::cancelled, effect}));
                break;
            case Way::timeout:
                EXPECT_TRUE(fails(std::move(operation).timeout(1ms), {Errc::timed_out, effect}));
                break;
            case Way::stop_token: {
                std::stop_source source;
                Operation<void> stoppable = std::move(operation).stop_on(source.get_token());
                std::jthread stopper([&source] { source.request_stop(); });
                if (variant.simulated()) stopper.join();  // Virtual time does not wait for a thread.
                EXPECT_TRUE(fails(std::move(stoppable), {Errc::cancelled, effect}));
                break;
            }
            case Way::drop: break;
            case Way::destroy_awaiter: client_worker->spawn(await_owned(std::move(operation))).cancel();
        }
    }
};
BELAY_ON_EVERY_VARIANT(Cancelling);

TEST_P(Cancelling, QueuedWorkNeverStartsAndItsMemoryIsFree) {
    use_small_window();
    connect();
    Backlog backlog = fill_window();
    const Buffer message = patterned(*client_worker, 8 * kib, 1);
    for (const Way way : every_way) {
        SCOPED_TRACE(static_cast<int>(way));
        cancel_by(way, client.send(message), Effect::none);
        EXPECT_FALSE(message.busy());
        EXPECT_EQ(client_worker->stats().operations_abandoned, 0U);
    }
    for (std::size_t i = 0; i <= backlog.sent; ++i) ASSERT_EQ(get(server.receive()).tag(), i);
    get(std::move(backlog.waiting));
    EXPECT_TRUE(still_connected());
}

TEST_P(Cancelling, WorkInFlightHasAnUnknownEffectAndNeverTouchesFreedMemory) {
    connect();
    const Loan loan = share(patterned(*server_worker, 64 * kib, 1), checked_lease);
    const Buffer local = zeroed(*client_worker, 64 * kib);
    for (const Way way : every_way) {
        SCOPED_TRACE(static_cast<int>(way));
        stall(server_worker);
        Operation<void> read = client.read(local, loan.region);
        turn();
        cancel_by(way, std::move(read), Effect::unknown);
        EXPECT_EQ(client_worker->stats().operations_in_flight, 0U);

        resume();
        until([&] { return !local.busy(); });
        fill(local, 0xee);
        get(client.flush());
        EXPECT_TRUE(still_connected());
        EXPECT_TRUE(filled_with(local, 0xee));
    }
}

TEST_P(Cancelling, FinishedWorkKeepsItsResult) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    const Buffer word = zeroed(*server_worker, 8);
    word.store<std::uint64_t>(41);
    const Loan loan = share(word, {.access = Access::all});
    Operation<std::uint64_t> add = client.fetch_add(loan.region, 1);
    until_ready(add);
    add.cancel();
    std::stop_source stopped;
    stopped.request_stop();
    Operation<std::uint64_t> late = std::move(add).timeout(0ns).stop_on(stopped.get_token());
    let_run();
    EXPECT_EQ(get(std::move(late)), 41U);

    const Buffer local = zeroed(*client_worker, 8);
    Operation<void> read = client.read(local, loan.region);
    until_ready(read);
    read = {};
    EXPECT_FALSE(local.busy());
    EXPECT_EQ(local.load<std::uint64_t>(), 42U);
}

TEST_P(Cancelling, AReadCancelledAtAnyStepNeverLandsInMemoryThatThePoolReuses) {
    connect();
    const std::size_t size = 768 * kib;
    const Loan loan = share(patterned(*server_worker, size, 1));
    for (const int steps : {0, 1, 2, 4}) {
        Operation<void> read = client.read(client_worker->allocate_for_overwrite(size), loan.region);
        for (int step = 0; step < steps; ++step) turn();
        read = {};
        const Buffer next = zeroed(*client_worker, size);
        get(client.flush());
        EXPECT_TRUE(filled_with(next, 0)) << "after " << steps << " steps";
    }
}

TEST_P(Cancelling, AWriteCancelledAtAnyStepNeverSendsWhatItsSourceHoldsLater) {
    connect();
    const std::size_t size = variant.large();
    const Buffer target = zeroed(*server_worker, size);
    const Loan loan = share(target);
    const Buffer source = zeroed(*client_worker, size);
    for (const int steps : {0, 1, 3}) {
        fill(source, 0);
        Operation<void> write = client.write(source, loan.region);
        for (int step = 0; step < steps; ++step) turn();
        write.cancel();
        until([&] { return !source.busy(); });
        fill(source, 0xee);
        get(client.flush());
        EXPECT_TRUE(still_connected());
        EXPECT_TRUE(filled_with(target, 0)) << "after " << steps << " steps";
    }
}

BELAY_SUITE(C1);

TEST_P(C1, CancellingNeedsNothingFromThePeer) {
    connect();
    const Loan loan = share(zeroed(*server_worker, variant.large()), checked_lease);
    stall(server_worker);
    const auto cancels_at_once = [](auto operation) {
        if (operation.ready()) return testing::AssertionFailure() << "it did not wait for the peer";
        operation.cancel();
        return has_failed(std::move(operation), Errc::cancelled);
    };
    EXPECT_TRUE(cancels_at_once(client.write(zeroed(*client_worker, variant.large()), loan.region)));
    EXPECT_TRUE(cancels_at_once(client.read(zeroed(*client_worker, 64), loan.region)));
    EXPECT_TRUE(testing_gpu_memory() || cancels_at_once(client.fetch_add(loan.region, 1)));
    EXPECT_TRUE(cancels_at_once(client.request_region(64)));
    EXPECT_TRUE(cancels_at_once(client.receive()));
    EXPECT_TRUE(cancels_at_once(client.receive_region()));
    EXPECT_TRUE(cancels_at_once(client.receive_buffer()));
    EXPECT_TRUE(cancels_at_once(client.notification()));
    resume();
    EXPECT_TRUE(still_connected());
}

TEST_P(C1, CancellingSomeOperationsHarmsNoOthers) {
    connect();
    const std::size_t size = 48 * kib, count = 12;
    const Buffer target = zeroed(*server_worker, size * count);
    const Loan loan = share(target);
    std::vector<Operation<void>> writes(count);
    for (std::size_t i = 0; i < count; ++i) {
        writes[i] = client.write(patterned(*client_worker, size, i), loan.region.slice(i * size, size));
    }
    for (std::size_t i = 0; i < count; i += 2) writes[i].cancel();
    for (std::size_t i = 1; i < count; i += 2) {
        get(std::move(writes[i]));
        EXPECT_TRUE(has_pattern(target.slice(i * size, size), size, i));
    }
    EXPECT_TRUE(still_connected());
}

TEST_P(C1, CancelAndDestructorsNeverResumeAWaiterInline) {
    connect();
    for (const bool destroy : {false, true}) {
        bool over = false;
        Operation<Message> receive = client.receive();
        Operation<void> waiter = client_worker->spawn(flag_when_over(receive, over));
        if (destroy) {
            receive = {};
        } else {
            receive.cancel();
        }
        EXPECT_FALSE(over);
        get(std::move(waiter));
        EXPECT_TRUE(over);
    }
}

TEST_P(C1, ThenNeverCallsBackInline) {
    connect();
    Operation<void> send = client.send("ready");
    until_ready(send);
    const auto calls = std::make_shared<int>(0);
    std::move(send).then([calls](Result<void> result) { *calls += result ? 1 : 100; });
    EXPECT_EQ(*calls, 0);
    let_run();
    EXPECT_EQ(*calls, 1);
}

TEST_P(C1, EndingAHandleNeverRunsACallbackInline) {
    connect();
    const auto calls = std::make_shared<int>(0);
    const auto count = [calls](auto /*result*/) { ++*calls; };
    Lease lease = get(server.lend(zeroed(*server_worker, 64)));
    lease.notification().then(count);
    lease.ended().then(count);
    listener.accept().then(count);
    server.receive().then(count);

    lease = {};
    listener = {};
    server.abort();
    EXPECT_EQ(*calls, 0);
    let_run();
    EXPECT_EQ(*calls, 4);
}

// Detaching abandons work without stopping it, so these ranges are certain to be busy.
BELAY_SUITE(C2);

TEST_P(C2, ARangeThatMayBeWrittenRefusesEveryUse) {
    connect();
    const Loan loan = share(patterned(*server_worker, 4 * kib, 1), checked_lease);
    const Buffer local = zeroed(*client_worker, 4 * kib);
    stall(server_worker);
    client.read(local, loan.region).detach();

    const Expected busy(Errc::buffer_busy, Effect::none);
    EXPECT_TRUE(local.busy());
    EXPECT_EQ(client_worker->stats().operations_abandoned, 1U);
    EXPECT_GE(client_worker->stats().bytes_held, local.size());
    EXPECT_TRUE(throws([&] { local.bytes(); }, busy));
    EXPECT_TRUE(throws([&] { local.text(); }, {Errc::buffer_busy, "Worker::not_busy()"}));
    EXPECT_TRUE(throws([&] { local.load<int>(); }, busy));
    EXPECT_TRUE(throws([&] { local.as<const int>(); }, busy));
    EXPECT_TRUE(throws([&] { local.mutable_bytes(); }, busy));
    EXPECT_TRUE(throws([&] { local.store(1); }, busy));
    EXPECT_TRUE(fails(client.send(local), busy));
    EXPECT_TRUE(fails(client.send(std::span(&local, 1)), busy));
    EXPECT_TRUE(fails(client.write(local, loan.region), busy));
    EXPECT_TRUE(fails(client.read(local, loan.region), busy));
    EXPECT_TRUE(fails(client.lend(local, {.access = Access::read}), busy));
    EXPECT_TRUE(fails(client.offer(local, {.access = Access::read}), busy));

    resume();
    get(client_worker->settled(local));
    EXPECT_FALSE(local.busy());
    EXPECT_TRUE(has_pattern(local, 4 * kib, 1));
}

TEST_P(C2, ARangeThatIsOnlyReadRefusesOnlyWriters) {
    connect();
    const std::size_t size = variant.large();
    const Buffer target = zeroed(*server_worker, size);
    const Loan loan = share(target, checked_lease);
    const Buffer source = patterned(*client_worker, size, 1);
    const Buffer tail = source.slice(size - 64, 64);
    stall(server_worker);
    client.write(source, loan.region).detach();

    EXPECT_TRUE(tail.busy());
    EXPECT_TRUE(has_pattern(source, size, 1));
    EXPECT_TRUE(throws([&] { tail.mutable_bytes(); }, Errc::buffer_busy));
    EXPECT_TRUE(throws([&] { tail.as<int>(); }, Errc::buffer_busy));
    EXPECT_TRUE(fails(client.read(tail, loan.region), Errc::buffer_busy));
    EXPECT_TRUE(fails(client.lend(tail, {.access = Access::write}), Errc::buffer_busy));
    Operation<Lease> lend = client.lend(tail, {.access = Access::read});
    Operation<void> send = client.send(tail);

    resume();
    EXPECT_TRUE(finish(std::move(lend)));
    EXPECT_TRUE(finish(std::move(send)));
    get(client.flush());
    EXPECT_TRUE(has_pattern(target, size, 1));
}

TEST_P(C2, OtherRangesOfTheStorageAreUnaffected) {
    connect();
    const Loan loan = share(patterned(*server_worker, 100, 1), checked_lease);
    for (const Buffer& whole : {zeroed(*client_worker, 300), adopted(300)}) {
        stall(server_worker);
        client.read(whole.slice(100, 100), loan.region).detach();
        EXPECT_TRUE(whole.busy());
        EXPECT_TRUE(whole.slice(0, 101).busy());
        EXPECT_TRUE(whole.slice(199, 101).busy());
        EXPECT_FALSE(whole.slice(0, 100).busy());
        EXPECT_FALSE(whole.slice(200, 100).busy());
        EXPECT_NO_THROW(fill(whole.slice(99, 1), 'x'));
        Operation<void> neighbour = client.read(whole.slice(200, 100), loan.region);
        resume();
        get(std::move(neighbour));
        get(client.flush());
        EXPECT_FALSE(whole.busy());
    }
}

TEST_P(C2, LiveWorkDoesNotMakeARangeBusy) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    const Loan loan = share(memory, checked_lease);
    const Buffer local = zeroed(*client_worker, 64);
    Operation<void> read = client.read(local, loan.region);
    Operation<void> settled = client_worker->settled(local);
    EXPECT_FALSE(memory.busy());
    EXPECT_FALSE(local.busy());
    EXPECT_FALSE(settled.ready());
    get(std::move(read));
    get(std::move(settled));
}

TEST_P(C2, DroppedMemoryIsKeptUntilTheWorkIsOver) {
    connect();
    const Loan loan = share(patterned(*server_worker, 4 * kib, 1), checked_lease);
    std::weak_ptr<void> owner;
    auto page = std::make_shared<int>();
    const std::weak_ptr<void> page_owner = page;
    const Buffer pool = zeroed(*client_worker, 8 * kib);
    stall(server_worker);
    client.read(adopted(4 * kib, &owner), loan.region).detach();
    client.read(pool.slice(0, 4 * kib).with_owner(std::move(page)), loan.region).detach();
    let_run();
    EXPECT_FALSE(owner.expired());
    EXPECT_FALSE(page_owner.expired());

    resume();
    until([&] { return owner.expired() && page_owner.expired(); });
    EXPECT_TRUE(has_pattern(pool.slice(0, 4 * kib), 4 * kib, 1));
}

TEST_P(C2, ASpanTakenEarlierIsNotChecked) {
    BELAY_SKIP_ON_GPU("there is no span of GPU memory");
    connect();
    const Loan loan = share(patterned(*server_worker, 64, 1), checked_lease);
    const Buffer local = zeroed(*client_worker, 64);
    const Bytes earlier = local.bytes();
    client.read(local, loan.region).detach();
    ASSERT_TRUE(local.busy());
    EXPECT_TRUE(filled_with(earlier, 0));
}

}  // namespace
}  // namespace belay::test
