#include "thrown.hpp"

#include <belay/belay.hpp>

#include <gtest/gtest.h>

#include <stdexcept>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

Task<int> one() { co_return 1; }

Task<int> sum_of_ones(int count) {
    int sum = 0;
    for (int i = 0; i < count; ++i) sum += co_await one();
    co_return sum;
}

Task<> wait_holding(Worker& worker, Duration delay, [[maybe_unused]] std::shared_ptr<int> held) {
    co_await worker.sleep(delay);
}

Task<> fail_after(Operation<void> gate, const char* text) {
    co_await gate;
    throw std::runtime_error(text);
}

Task<> spin_until(Worker& worker, const Operation<void>& timer, int& rounds) {
    while (!timer.ready() && ++rounds < 100'000'000) co_await worker.spawn(one());
}

Task<> run_nested(Worker& worker) {
    co_await worker.sleep(0ms);
    worker.run(worker.sleep(0ms));
}

Task<> suspend_elsewhere([[maybe_unused]] std::shared_ptr<int> held) { co_await std::suspend_always{}; }

Options collecting(std::vector<std::string>& texts) {
    Options options;
    options.on_unhandled_exception = [&texts](const std::exception_ptr& exception) {
        texts.push_back(Error(exception).message());
    };
    return options;
}

TEST(Task, AMillionChildrenThatNeverSuspendNeedNoStack) {
    Worker worker;
    EXPECT_EQ(worker.run(sum_of_ones(1'000'000)), 1'000'000);
}

TEST(Task, AwaitingOnlyReadyOperationsStillLetsTimersRun) {
    Worker worker;
    const Operation<void> timer = worker.sleep(1ms);
    int rounds = 0;
    worker.run(spin_until(worker, timer, rounds));
    EXPECT_LT(rounds, 100'000'000);
}

TEST(Task, SuspendedOnAForeignAwaitableIsDestroyedByItsCancel) {
    Worker worker;
    const auto held = std::make_shared<int>();
    Operation<void> task = worker.spawn(suspend_elsewhere(held));
    EXPECT_EQ(held.use_count(), 2);
    task.cancel();
    EXPECT_EQ(held.use_count(), 1);
}

TEST(Task, RunningTheWorkerFromInsideItIsAnError) {
    Worker worker;
    EXPECT_EQ(thrown_by([&] { worker.run(run_nested(worker)); }), Errc::invalid_argument);
}

Task<> await_cancelled_sleep(Worker& worker) {
    Operation<void> sleep = worker.sleep(std::chrono::hours(1));
    sleep.cancel();
    co_await sleep;
}

Task<> throw_own_error() {
    Error(Errc::invalid_argument).with(Effect::none).raise();
    co_return;
}

TEST(Task, TheEffectOfOneFailedStepIsNotThatOfTheTask) {
    Worker worker;
    EXPECT_EQ(worker.spawn(await_cancelled_sleep(worker)).take().error().effect(), Effect::unknown);
    EXPECT_EQ(worker.spawn(throw_own_error()).take().error().effect(), Effect::none);
}

TEST(TaskGroup, JoinWaitsForAllAndTheDestructorCancels) {
    Worker worker;
    const auto held = std::make_shared<int>();
    {
        TaskGroup group(worker);
        for (const Duration delay : {2ms, 0ms, 1ms}) group.spawn(wait_holding(worker, delay, held));
        EXPECT_EQ(group.size(), 3U);
        worker.run(group.join());
        EXPECT_EQ(group.size(), 0U);
        group.spawn(wait_holding(worker, 1h, held));
        EXPECT_EQ(held.use_count(), 2);
    }
    EXPECT_EQ(held.use_count(), 1);
}

TEST(TaskGroup, AFailureThatNoJoinTookWaitsForTheNext) {
    Worker worker;
    TaskGroup group(worker);
    group.spawn(fail_after(worker.sleep(0ms), "kept"));
    {
        const Operation<void> dropped = group.join();
        for (int turn = 0; turn < 100 && !dropped.ready(); ++turn) worker.poll();
        ASSERT_TRUE(dropped.ready());
    }
    EXPECT_THROW(worker.run(group.join()), std::runtime_error);
}

TEST(TaskGroup, JoinRethrowsTheFirstFailureAndTheHandlerGetsTheRest) {
    std::vector<std::string> unhandled;
    Worker worker(collecting(unhandled));
    {
        TaskGroup group(worker);
        group.spawn(fail_after(worker.sleep(0ms), "first"));
        group.spawn(fail_after(worker.sleep(1ms), "second"));
        EXPECT_THROW(worker.run(group.join()), std::runtime_error);
        EXPECT_NO_THROW(worker.run(group.join()));
        group.spawn(fail_after(worker.sleep(0ms), "never joined"));
        worker.run(worker.sleep(1ms));
        worker.poll();
        worker.poll();
    }
    worker.poll();
    EXPECT_EQ(unhandled, (std::vector<std::string>{"task failed: second", "task failed: never joined"}));
}

}  // namespace
}  // namespace belay::test
