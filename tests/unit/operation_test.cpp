#include "thrown.hpp"

#include <belay/belay.hpp>

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <random>
#include <thread>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

bool readable(int fd, int milliseconds) {
    pollfd entry{fd, POLLIN, 0};
    return ::poll(&entry, 1, milliseconds) == 1;
}

void poll_until_idle(Worker& worker) {
    for (int turn = 0; turn < 100 && worker.poll() != 0; ++turn) {
    }
}

Task<std::size_t> first(std::vector<Operation<int>>& operations) { co_return co_await first_of(operations); }

TEST(Result, CopiesWhatItCanAndMovesWhatItMust) {
    Result<std::string> text(std::string("twice"));
    EXPECT_EQ(text.value() + text.value(), "twicetwice");
    Result<std::vector<std::unique_ptr<int>>> pointers{std::vector<std::unique_ptr<int>>(2)};
    EXPECT_EQ(pointers.value().size(), 2U);
}

TEST(Result, AskingForWhatIsAbsentThrows) {
    Result<int> failure(Error(Errc::refused, "no room"));
    EXPECT_EQ(failure.value_or(4), 4);
    EXPECT_EQ(failure.error().message(), "refused: no room");
    EXPECT_EQ(thrown_by([&] { failure.value(); }), Errc::refused);
    EXPECT_EQ(thrown_by([] { Result<void>().error(); }), Errc::invalid_argument);
}

TEST(Timers, ExpireInOrderWhileOthersAreCancelled) {
    Worker worker;
    std::vector<int> delays(200);
    for (std::size_t i = 0; i < delays.size(); ++i) delays[i] = static_cast<int>(i);
    std::ranges::shuffle(delays, std::mt19937(2));

    // Each deadline is known to lie between two readings of the clock.
    using Clock = std::chrono::steady_clock;
    std::vector<std::pair<Clock::time_point, Clock::time_point>> windows(delays.size());
    std::vector<std::size_t> order;
    std::vector<Operation<void>> cancelled;
    for (std::size_t i = 0; i < delays.size(); ++i) {
        cancelled.push_back(worker.sleep(delays[i] * 90us));
        windows[i].first = Clock::now() + delays[i] * 100us;
        worker.sleep(delays[i] * 100us).then([&order, i](Result<void>) { order.push_back(i); });
        windows[i].second = Clock::now() + delays[i] * 100us;
    }
    cancelled.clear();
    worker.run(worker.sleep(21ms));
    poll_until_idle(worker);

    ASSERT_EQ(order.size(), delays.size());
    for (std::size_t i = 1; i < order.size(); ++i)
        EXPECT_LE(windows[order[i - 1]].first, windows[order[i]].second);
}

TEST(Operation, TheEarliestOfItsTimeoutsCounts) {
    Worker worker;
    EXPECT_EQ(thrown_by([&] { worker.run(worker.sleep(Duration::max()).timeout(1ms).timeout(1h)); }),
              Errc::timed_out);
    EXPECT_NO_THROW(worker.run(worker.sleep(1ms).timeout(Duration::max())));
}

TEST(Operation, TakingTooEarlyLeavesItRunning) {
    Worker worker;
    Promise<int> promise = worker.promise<int>();
    Operation<int> operation = promise.operation();
    const auto take = [&operation] { static_cast<void>(std::move(operation).take()); };
    EXPECT_EQ(thrown_by(take), Errc::invalid_argument);
    promise.set(3);
    EXPECT_EQ(worker.run(std::move(operation)), 3);
}

TEST(Operation, OneOfAnotherWorkerCannotBeRun) {
    Worker worker;
    Worker other;
    EXPECT_EQ(thrown_by([&] { worker.run(other.sleep(1h)); }), Errc::invalid_argument);
    EXPECT_EQ(thrown_by([&] { worker.run(Operation<int>()); }), Errc::invalid_argument);
}

TEST(Operation, CallbackRunsOnceEvenIfTheWorkerGoesFirst) {
    std::vector<std::error_code> codes;
    {
        Worker worker;
        worker.sleep(1h).then([&](Result<void> result) { codes.push_back(result.error().code()); });
    }
    EXPECT_EQ(codes, std::vector<std::error_code>{Errc::cancelled});
}

TEST(Operation, ACallbackThatAlwaysStartsAnotherEndsWithTheWorker) {
    int calls = 0;
    std::function<void(Worker&)> tick = [&](Worker& worker) {
        worker.sleep(1h).then([&](Result<void>) {
            ++calls;
            tick(worker);
        });
    };
    {
        Worker worker;
        tick(worker);
    }
    EXPECT_GT(calls, 0);
    EXPECT_LT(calls, 1000);
}

TEST(Operation, TimersRunWhileEveryRunFinishesAtOnce) {
    Worker worker;
    const Operation<void> timer = worker.sleep(0ms);
    for (int round = 0; round < 10'000 && !timer.ready(); ++round)
        worker.run(worker.settled(worker.allocate(1)));
    EXPECT_TRUE(timer.ready());
}

TEST(FirstOf, GivesTheFirstToFinishAndLeavesAllUntouched) {
    Worker worker;
    std::vector<Promise<int>> promises(3);
    std::vector<Operation<int>> operations(3);
    for (std::size_t i = 0; i < 3; ++i) operations[i] = (promises[i] = worker.promise<int>()).operation();

    Operation<std::size_t> race = worker.spawn(first(operations));
    promises[2].set(2);
    promises[1].set(1);
    EXPECT_EQ(worker.run(std::move(race)), 2U);
    EXPECT_FALSE(operations[0].ready());
    EXPECT_EQ(std::move(operations[1]).take().value(), 1);
    EXPECT_EQ(worker.run(first(operations)), 2U);

    operations.clear();
    EXPECT_EQ(thrown_by([&] { worker.run(first(operations)); }), Errc::invalid_argument);
}

TEST(Promise, WakesASleepingWorkerFromAnotherThread) {
    Worker worker({.polling = Polling::blocking});
    for (int round = 0; round < 200; ++round) {
        Promise<std::unique_ptr<int>> promise = worker.promise<std::unique_ptr<int>>();
        Operation<std::unique_ptr<int>> operation = promise.operation();
        const std::jthread setter([promise, round]() mutable { promise.set(std::make_unique<int>(round)); });
        ASSERT_EQ(*worker.run(std::move(operation)), round);
    }
}

TEST(Promise, FirstResultCountsAndWinsOverALaterCancel) {
    Worker worker;
    Promise<int> promise = worker.promise<int>();
    Operation<int> operation = promise.operation();
    promise.set(1);
    promise.set(2);
    operation.cancel();
    EXPECT_EQ(std::move(operation).take().value(), 1);
}

TEST(Promise, DestroyedUnsetFailsItsOperation) {
    Worker worker;
    Operation<void> orphan = worker.promise<void>().operation();
    EXPECT_EQ(thrown_by([&] { worker.run(std::move(orphan)); }), Errc::cancelled);
}

TEST(Promise, IsSafeAfterItsWorker) {
    Promise<int> promise;
    Operation<int> operation;
    {
        Worker worker;
        promise = worker.promise<int>();
        operation = promise.operation();
    }
    promise.set(1);
    EXPECT_EQ(std::move(operation).take().error().code(), Errc::cancelled);
}

TEST(WorkerRef, RunsEveryAcceptedPostInOrder) {
    WorkerRef ref;
    std::vector<int> ran;
    {
        Worker worker;
        ref = worker.ref();
        std::jthread([&] {
            for (int i = 0; i < 100; ++i) {
                EXPECT_TRUE(ref.post([&ran, value = std::make_unique<int>(i)] { ran.push_back(*value); }));
            }
        }).join();
    }
    EXPECT_FALSE(ref.post([&ran] { ran.clear(); }));
    EXPECT_EQ(ran.size(), 100U);
    EXPECT_TRUE(std::ranges::is_sorted(ran));
}

TEST(ForeignLoop, WorkThatArrivesWhileArmedMakesTheDescriptorReadable) {
    Worker worker;
    poll_until_idle(worker);
    ASSERT_TRUE(worker.arm());
    ASSERT_FALSE(readable(worker.fd(), 0));
    const Operation<void> sleep = worker.sleep(1ms);
    EXPECT_TRUE(readable(worker.fd(), 20000));
    poll_until_idle(worker);
    EXPECT_TRUE(sleep.ready());

    ASSERT_TRUE(worker.arm());
    ASSERT_FALSE(readable(worker.fd(), 0));
    Operation<void> cancelled = worker.sleep(1h);
    cancelled.cancel();
    std::move(cancelled).then([](Result<void>) {});
    EXPECT_TRUE(readable(worker.fd(), 0));
}

TEST(ForeignLoop, RunningTheWorkerWhileArmedHasItArmedAgain) {
    Worker worker;
    poll_until_idle(worker);
    ASSERT_TRUE(worker.arm());
    worker.run(worker.prepare(worker.allocate(0)));
    EXPECT_TRUE(readable(worker.fd(), 0));
}

}  // namespace
}  // namespace belay::test
