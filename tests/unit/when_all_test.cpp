// when_all, and timeouts on tasks.
#include "thrown.hpp"

#include <belay/belay.hpp>

#include <gtest/gtest.h>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

// `alive` counts the tasks whose frames exist.
Task<int> later(Worker& worker, Duration delay, int value, std::shared_ptr<int> alive = {}) {
    static_cast<void>(alive);
    co_await worker.sleep(delay);
    if (value < 0) throw std::runtime_error("negative");
    co_return value;
}

TEST(TaskTimeout, GivesTheValueOrDestroysTheTask) {
    Worker worker;
    const auto alive = std::make_shared<int>();
    EXPECT_EQ(worker.run(later(worker, 1ms, 7).timeout(1h)), 7);
    EXPECT_THROW(worker.run(later(worker, 1ms, -1).timeout(1h)), std::runtime_error);
    EXPECT_EQ(thrown_by([&] { worker.run(later(worker, 1h, 7, alive).timeout(1ms)); }), Errc::timed_out);
    EXPECT_EQ(alive.use_count(), 1);

    Operation<int> outer = worker.spawn(later(worker, 1h, 7, alive).timeout(1h));
    outer.cancel();
    EXPECT_EQ(alive.use_count(), 1);
    EXPECT_EQ(worker.stats().unhandled_exceptions, 0U);
}

Task<> cancel_the_parent(Worker& worker, Operation<void>& parent, const std::weak_ptr<int>& parents_local,
                         int& steps) {
    co_await worker.sleep(1ms);
    parent.cancel();
    EXPECT_FALSE(parents_local.expired());
    ++steps;
    co_await worker.sleep(0ms);
    ++steps;
}

Task<> parent_of(Task<> child, std::weak_ptr<int>& seen, bool together) {
    const auto local = std::make_shared<int>();
    seen = local;
    if (together) {
        co_await when_all(std::move(child));
    } else {
        co_await std::move(child).timeout(1h);
    }
}

TEST(WhenAll, AChildThatCancelsItsParentKeepsTheParentsLocalsUntilItsNextAwait) {
    Worker worker;
    for (const bool together : {false, true}) {
        Operation<void> parent;
        std::weak_ptr<int> local;
        int steps = 0;
        parent = worker.spawn(parent_of(cancel_the_parent(worker, parent, local, steps), local, together));
        while (!local.expired()) worker.run(worker.sleep(1ms));
        EXPECT_EQ(steps, 1);
    }
}

TEST(WhenAll, GivesTheValuesOfOperationsAndTasksInOrder) {
    Worker worker;
    Promise<std::string> text = worker.promise<std::string>();
    auto all = worker.spawn(
        when_all(later(worker, 2ms, 1), worker.sleep(1ms), text.operation(), later(worker, 0ms, 2)));
    text.set("three");
    const auto [first, nothing, third, fourth] = worker.run(std::move(all));
    EXPECT_EQ(first, 1);
    EXPECT_EQ(third, "three");
    EXPECT_EQ(fourth, 2);

    std::vector<Task<int>> tasks;
    std::vector<Operation<void>> sleeps;
    for (int index = 0; index < 3; ++index) {
        tasks.push_back(later(worker, 1ms * (3 - index), index));
        sleeps.push_back(worker.sleep(1ms * index));
    }
    EXPECT_EQ(worker.run(when_all(std::move(tasks))), (std::vector{0, 1, 2}));
    worker.run(when_all(std::move(sleeps)));
    EXPECT_TRUE(worker.run(when_all(std::vector<Task<int>>())).empty());
}

TEST(WhenAll, TheFirstFailureOrACancelEndsTheRest) {
    Worker worker;
    const auto alive = std::make_shared<int>();
    EXPECT_THROW(worker.run(when_all(later(worker, 1h, 1, alive), later(worker, 1ms, -1))),
                 std::runtime_error);
    EXPECT_EQ(alive.use_count(), 1);
    worker.spawn(when_all(later(worker, 1h, 1, alive), later(worker, 1h, 2, alive))).cancel();
    EXPECT_EQ(alive.use_count(), 1);
    EXPECT_EQ(thrown_by([&] { worker.run(when_all(worker.sleep(1h), Operation<int>())); }),
              Errc::invalid_argument);
    EXPECT_EQ(worker.stats().unhandled_exceptions, 0U);
}

TEST(WhenAll, AReceiveLosesNothingToAnothersFailure) {
    Worker worker;
    Listener listener = worker.listen("tcp://127.0.0.1:0");
    auto [client, server] = worker.run(when_all(worker.connect(listener.address()), listener.accept()));
    worker.run(client.send("kept"));
    try {
        worker.run(when_all(server.receive(), client.receive().timeout(20ms)));
        FAIL() << "it succeeded";
    } catch (const Exception& exception) {
        EXPECT_EQ(exception.code(), Errc::timed_out);
        EXPECT_EQ(exception.error().effect(), Effect::unknown);
    }
    EXPECT_EQ(worker.run(server.receive().timeout(20s)).size(), 4U);
}

}  // namespace
}  // namespace belay::test
