// The ways to get a completion: coroutines, callbacks and batches.
#include "fabric/rig.hpp"

#include <coroutine>
#include <future>
#include <stdexcept>
#include <thread>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;

// A coroutine type that knows nothing of Belay. It starts at once, and is destroyed with its handle.
class Foreign {
public:
    struct promise_type {
        Foreign get_return_object() {
            return Foreign(std::coroutine_handle<promise_type>::from_promise(*this));
        }
        std::suspend_never initial_suspend() noexcept { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };

    explicit Foreign(std::coroutine_handle<> frame) : frame_(frame) {}
    Foreign(Foreign&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
    ~Foreign() {
        if (frame_) frame_.destroy();
    }

private:
    std::coroutine_handle<> frame_;
};

struct Resumed {
    std::thread::id thread;
    std::optional<Completion<Blob>> completion;
};

Foreign await_plainly(Transfer<Blob> transfer, Resumed& resumed) {
    resumed.completion.emplace(co_await transfer);
    resumed.thread = std::this_thread::get_id();
}

Foreign await_via(Transfer<Blob> transfer, Executor executor, Resumed& resumed) {
    resumed.completion.emplace(co_await transfer.via(executor));
    resumed.thread = std::this_thread::get_id();
}

class Delivery : public OnOneProvider {
protected:
    void SetUp() override {
        options.on_unhandled_exception = [this](const std::exception_ptr&) { ++exceptions; };
        client = connect(adopted(4 * kib));
    }
    void TearDown() override {
        gate.open();
        destroy_service();
    }

    // Until the gate opens, nothing resolves.
    void hold_fabric_thread() {
        write(client, Hook{[this] { return gate.pass(), std::span<std::byte>(); }}).then([](auto) {});
        gate.await_arrival();
    }

    // Has transfers 0 to `count` - 1 reach `collector` together, and returns when they have.
    void deliver_together(const Collector<Blob>& collector, std::size_t count) {
        write(client, Blob(1)).then([this](auto) { gate.pass(); });
        gate.await_arrival();
        for (std::size_t i = 0; i < count; ++i) {
            Transfer<Blob> transfer = write(client, Blob(8, &fates.at(i)), {.trace_id = i});
            ASSERT_TRUE(transfer.wait_for(patience));
            std::move(transfer).deliver_to(collector);
        }
        gate.open();
        service().stop();
    }

    Remote client{};
    Gate gate;
    std::atomic<int> exceptions = 0;
};

TEST_F(Delivery, AnyCoroutineCanAwait) {
    hold_fabric_thread();
    Resumed resumed;
    const Foreign coroutine = await_plainly(write(client, Blob(100)), resumed);
    gate.open();
    service().stop(patience);
    EXPECT_EQ(resumed.completion.value().outcome->size, 100U);
    EXPECT_NE(resumed.thread, std::this_thread::get_id());
}

TEST_F(Delivery, AwaitingWhatIsReadyDoesNotSuspend) {
    Transfer<Blob> transfer = write(client, Blob(100));
    ASSERT_TRUE(transfer.wait_for(patience));
    Resumed resumed;
    const Foreign coroutine = await_plainly(std::move(transfer), resumed);
    EXPECT_EQ(resumed.thread, std::this_thread::get_id());
}

TEST_F(Delivery, AnExecutorChoosesWhereToResume) {
    hold_fabric_thread();
    std::promise<std::function<void()>> posted;
    Resumed resumed;
    const Foreign coroutine = await_via(
        write(client, Blob(100)), [&](std::function<void()> call) { posted.set_value(call); }, resumed);
    gate.open();
    service().stop(patience);
    EXPECT_FALSE(resumed.completion);
    posted.get_future().get()();
    EXPECT_EQ(resumed.completion.value().outcome->size, 100U);
    EXPECT_EQ(resumed.thread, std::this_thread::get_id());
}

TEST_F(Delivery, AnExecutorIsUsedEvenIfTheTransferHasResolved) {
    for (const bool stopped : {false, true}) {
        Transfer<Blob> transfer = write(client, Blob(100));
        ASSERT_TRUE(transfer.wait_for(patience));
        std::function<void()> posted;
        Resumed resumed;
        const Foreign coroutine = await_via(
            std::move(transfer), [&](std::function<void()> call) { posted = std::move(call); }, resumed);
        service().stop();
        ASSERT_FALSE(resumed.completion);
        posted();
        EXPECT_EQ(resumed.completion.value().outcome.has_value(), !stopped);
    }
}

TEST_F(Delivery, ACoroutineDestroyedWithItsResumptionPostedIsLeftAlone) {
    hold_fabric_thread();
    std::function<void()> posted;
    Resumed resumed;
    {
        const Foreign coroutine = await_via(
            write(client, Blob(100, &fates[0])),
            [&](std::function<void()> call) { posted = std::move(call); }, resumed);
        gate.open();
        service().stop(patience);
        EXPECT_EQ(fates[0].destroyed, 0);
    }
    EXPECT_EQ(fates[0].destroyed, 1);
    posted();
    EXPECT_FALSE(resumed.completion);
}

Task<int> count_round_trips(Service& service, Remote client, WorkerRef worker, Fate& fate) {
    const std::thread::id home = std::this_thread::get_id();
    int good = 0;
    for (int i = 0; i < 20; ++i) {
        // The request is a temporary of the co_await, which g++ 12 must not destroy twice.
        const Completion<Blob> done =
            co_await service.transfer(Request(client.id, client.memory, Direction::to_client, Blob(8, &fate)))
                .via(worker);
        if (done.outcome && std::this_thread::get_id() == home) ++good;
    }
    co_return good;
}

TEST_F(Delivery, ATaskStaysOnItsWorker) {
    Worker worker;
    EXPECT_EQ(worker.run(count_round_trips(service(), client, worker.ref(), fates[0])), 20);
    EXPECT_EQ(fates[0].destroyed, 20);
}

TEST_F(Delivery, CancellingATaskAbandonsItsTransfer) {
    hold_fabric_thread();
    Worker worker;
    worker.spawn(count_round_trips(service(), client, worker.ref(), fates[0])).cancel();
    gate.open();
    await_that([&] { return fates[0].destroyed == 1; });
    EXPECT_EQ(fates[0].started, 0);
}

TEST_F(Delivery, ACallbackRunsInlineOnlyOnceTheServiceHasStopped) {
    std::vector<std::thread::id> threads;
    const auto note_thread = [&](Completion<Blob>) { threads.push_back(std::this_thread::get_id()); };
    write({99, client.memory}, Blob(1)).then(note_thread);
    service().stop();
    write(client, Blob(1)).then(note_thread);
    ASSERT_EQ(threads.size(), 2U);
    EXPECT_NE(threads[0], std::this_thread::get_id());
    EXPECT_EQ(threads[1], std::this_thread::get_id());
}

TEST_F(Delivery, ACallbackMayWaitForAnotherTransfer) {
    std::promise<bool> inner;
    write(client, Blob(1)).then([&](auto) {
        inner.set_value(write(client, Blob(1), {.checksum = true}).wait().outcome.has_value());
    });
    EXPECT_TRUE(inner.get_future().get());
    service().stop();
}

TEST_F(Delivery, AContextCannotWaitForAnotherTransfer) {
    const Hook waits{[&] { return write(client, Blob(1)).wait(), std::span<std::byte>(); }};
    EXPECT_TRUE(failed(finish(write(client, waits)).outcome, {Errc::invalid_argument, "cannot wait"}));
}

TEST_F(Delivery, ACallbackMayDestroyTheService) {
    auto doomed = std::make_unique<Service>(options);
    doomed->add_peer(client.id, client.memory.address);
    Transfer<Blob> transfer =
        doomed->transfer(Request(client.id, client.memory, Direction::to_client, Blob(1)));
    std::move(transfer).then(
        [doomed = std::move(doomed), last = Blob(0, &fates[0])](auto) mutable { doomed.reset(); });
    await_that([&] { return fates[0].destroyed == 1; });
}

TEST_F(Delivery, CompletionsThatAreReadyTogetherComeInOneBatch) {
    std::vector<std::vector<std::uint64_t>> batches;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        batches.emplace_back();
        while (auto done = batch.next()) batches.back().push_back(done->trace_id);
    });
    deliver_together(collector, 4);
    EXPECT_EQ(batches, (std::vector<std::vector<std::uint64_t>>{{0, 1, 2, 3}}));
}

TEST_F(Delivery, ACallbackThatThrowsStillGetsTheRestOfItsBatch) {
    std::vector<std::uint64_t> seen;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        while (auto done = batch.next()) {
            seen.push_back(done->trace_id);
            if (done->trace_id % 2 == 1) throw std::runtime_error("odd");
        }
    });
    deliver_together(collector, 5);
    EXPECT_EQ(seen, (std::vector<std::uint64_t>{0, 1, 2, 3, 4}));
    EXPECT_EQ(exceptions, 2);
    for (std::size_t i = 0; i < 5; ++i) EXPECT_EQ(fates.at(i).destroyed, 1);
}

TEST_F(Delivery, ACallbackThatTakesNothingIsOfferedEachOnce) {
    std::vector<std::size_t> sizes;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        sizes.push_back(batch.size());
        throw std::runtime_error("always");
    });
    deliver_together(collector, 3);
    EXPECT_EQ(sizes, (std::vector<std::size_t>{3, 2, 1}));
    for (std::size_t i = 0; i < 3; ++i) EXPECT_EQ(fates.at(i).destroyed, 1);
}

TEST_F(Delivery, ACollectorThatSubmitsAgainToAStoppedServiceIsCutOff) {
    service().stop();
    int calls = 0;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        while (auto done = batch.next()) {
            if (++calls < 10'000) write(client, std::move(*done->context)).deliver_to(collector);
        }
    });
    for (int round = 1; round <= 2; ++round) {
        calls = 0;
        write(client, Blob(1, &fates[0])).deliver_to(collector);
        EXPECT_GT(calls, 1);
        EXPECT_LT(calls, 10'000);
        EXPECT_EQ(fates[0].destroyed, round);
    }
}

// The other service knows no client, so it has a refusal to deliver at once.
TEST_F(Delivery, StoppingWaitsForACollectorThatAnotherServiceIsCalling) {
    std::atomic<int> seen = 0;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        gate.pass();
        while (batch.next()) ++seen;
    });
    Rig other(options.endpoint.provider);
    write(client, Blob(1)).deliver_to(collector);
    gate.await_arrival();
    other.write(client, Blob(1)).deliver_to(collector);
    std::future<int> at_stop = std::async(std::launch::async, [&] { return other.service().stop(), +seen; });
    EXPECT_EQ(at_stop.wait_for(100ms), std::future_status::timeout);
    gate.open();
    EXPECT_EQ(at_stop.get(), 2);
    service().stop();
}

TEST_F(Delivery, ACollectorMayStopAnotherServiceThatIsWaitingForIt) {
    Rig other(options.endpoint.provider);
    std::atomic<int> seen = 0;
    const Collector<Blob> collector([&](Batch<Blob>& batch) {
        if (seen == 0) {
            other.write(client, Blob(1)).deliver_to(collector);
            other.destroy_service();
        }
        while (batch.next()) ++seen;
    });
    write(client, Blob(1)).deliver_to(collector);
    await_that([&] { return seen == 2; });
    service().stop();
}

TEST_F(Delivery, TransfersThatWaitForASlowCallbackFillTheQueue) {
    destroy_service();
    options.max_outstanding_per_client = 2;
    client = add(client.memory);
    write(client, Blob(1)).then([this](auto) { gate.pass(); });
    gate.await_arrival();

    // One gets its callback before it resolves, as a rule, and the other after.
    write(client, Blob(1, &fates[0]), {.checksum = true}).then([](auto) {});
    Transfer<Blob> resolved = write(client, Blob(1, &fates[0]));
    ASSERT_TRUE(resolved.wait_for(patience));
    std::move(resolved).then([](auto) {});
    await_that([&] { return service().outstanding() == 0; });
    EXPECT_TRUE(failed(finish(write(client, Blob(1))).outcome, Errc::queue_full));

    gate.open();
    await_that([&] { return fates[0].destroyed == 2; });
    std::array transfers{write(client, Blob(1)), write(client, Blob(1))};
    for (Transfer<Blob>& transfer : transfers) EXPECT_TRUE(succeeds(std::move(transfer)));
}

TEST_F(Delivery, AnEmptyHandleSaysSo) {
    Transfer<Blob> transfer = write(client, Blob(1));
    EXPECT_FALSE(transfer.take_refusal());
    EXPECT_TRUE(transfer.wait().outcome);
    EXPECT_FALSE(transfer.ready());
    EXPECT_TRUE(throws([&] { transfer.wait(); }, {Errc::invalid_argument, "empty"}));
    EXPECT_TRUE(throws([] { Transfer<Blob>().then([](auto) {}); }, {Errc::invalid_argument, "empty"}));
    EXPECT_TRUE(throws([] { Collector<Blob>(nullptr); }, {Errc::invalid_argument, "callback"}));
}

}  // namespace
}  // namespace belay::fabric::test
