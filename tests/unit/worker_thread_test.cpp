#include "thrown.hpp"

#include <belay/belay.hpp>
#include <belay/worker_thread.hpp>

#include <gtest/gtest.h>

#include <thread>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

Operation<void> sleep_for_ever(Worker& worker) { return worker.sleep(Duration::max()); }

TEST(WorkerThread, GivesTheResultOfAFunctionAnOperationOrATask) {
    const WorkerThread thread;
    EXPECT_NE(thread.submit([](Worker&) { return std::this_thread::get_id(); }).get(),
              std::this_thread::get_id());
    thread.submit([](Worker& worker) { return worker.sleep(1ms); }).get();
    // NOLINTNEXTLINE(cppcoreguidelines-avoid-capturing-lambda-coroutines): submit() must keep it alive.
    auto task = [text = std::make_unique<std::string>("captured")](Worker& worker) -> Task<std::string> {
        co_await worker.sleep(1ms);
        co_return *text;
    };
    EXPECT_EQ(thread.submit(std::move(task)).get(), "captured");
    EXPECT_THROW(thread.submit([](Worker&) { throw std::runtime_error("thrown"); }).get(),
                 std::runtime_error);
}

TEST(WorkerThread, TakesWorkFromManyThreadsEachInOrder) {
    const WorkerThread thread;
    std::array<int, 4> last{};
    {
        std::vector<std::jthread> submitters;
        submitters.reserve(last.size());
        for (int& own : last) {
            submitters.emplace_back([&thread, &own] {
                for (int count = 0; count < 500; ++count)
                    thread.submit([&own, count](Worker&) { EXPECT_EQ(own++, count); });
            });
        }
    }
    EXPECT_EQ(thread.submit([&last](Worker&) { return last; }).get(), (std::array{500, 500, 500, 500}));
}

TEST(WorkerThread, AStopOrItsDestructionCancelsWork) {
    std::optional<WorkerThread> thread(std::in_place);
    std::stop_source stop;
    std::future<void> stopped = thread->submit(sleep_for_ever, stop.get_token());
    std::future<void> left = thread->submit(sleep_for_ever);
    stop.request_stop();
    EXPECT_EQ(thrown_by([&] { stopped.get(); }), Errc::cancelled);
    EXPECT_EQ(thrown_by([&] { thread->submit([](Worker&) { FAIL() << "it ran"; }, stop.get_token()).get(); }),
              Errc::cancelled);

    std::future<void> last = thread->submit(sleep_for_ever);
    const WorkerRef ref = thread->ref();
    thread.reset();
    EXPECT_EQ(thrown_by([&] { left.get(); }), Errc::cancelled);
    EXPECT_EQ(thrown_by([&] { last.get(); }), Errc::cancelled);
    EXPECT_FALSE(ref.post([] {}));
}

TEST(WorkerThread, BadOptionsAreThrownToItsMaker) {
    EXPECT_EQ(thrown_by([] { const WorkerThread thread({.max_connections = 0}); }), Errc::invalid_argument);
}

}  // namespace
}  // namespace belay::test
