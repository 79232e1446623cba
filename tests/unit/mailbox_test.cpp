// Posting to a worker from other threads.
#include <belay/belay.hpp>

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <thread>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

bool signalled(const Worker& worker, std::chrono::milliseconds limit = 0ms) {
    pollfd entry{worker.fd(), POLLIN, 0};
    return ::poll(&entry, 1, static_cast<int>(limit.count())) == 1;
}

// Each post is made only when the last has run, so that it races with the loop going to sleep.
std::jthread post_one_at_a_time(const WorkerRef& worker, Promise<void> done) {
    return std::jthread([worker, done]() mutable {
        const auto ran = std::make_shared<std::atomic<int>>(0);
        const auto deadline = std::chrono::steady_clock::now() + 60s;
        for (int round = 1; round <= 500; ++round) {
            worker.post([ran] { ++*ran; });
            while (*ran != round) {
                if (std::chrono::steady_clock::now() > deadline) return;
                std::this_thread::yield();
            }
        }
        done.set();
    });
}

TEST(Mailbox, KeepsTheOrderOfEachOfSeveralPosters) {
    constexpr int posts = 5000;
    Worker worker;
    std::array<int, 4> next{};
    Promise<void> done = worker.promise<void>();
    std::size_t finished = 0;
    std::vector<std::jthread> posters;
    posters.reserve(next.size());
    for (int& expected : next) {
        posters.emplace_back([&, ref = worker.ref(), expected = &expected] {
            for (int i = 0; i < posts; ++i) ref.post([expected, i] { EXPECT_EQ((*expected)++, i); });
            ref.post([&] {
                if (++finished == next.size()) done.set();
            });
        });
    }
    worker.run(done.operation().timeout(60s));
    for (const int count : next) EXPECT_EQ(count, posts);
}

TEST(Mailbox, LosesNoWakeUpOfABlockingWorker) {
    Worker worker({.polling = Polling::blocking});
    Operation<void> done;
    std::jthread poster;
    {
        Promise<void> promise = worker.promise<void>();
        done = promise.operation();
        poster = post_one_at_a_time(worker.ref(), promise);
    }
    EXPECT_NO_THROW(worker.run(std::move(done).timeout(30s)));
}

TEST(Mailbox, LosesNoWakeUpOfAForeignLoop) {
    Worker worker;
    Promise<void> promise = worker.promise<void>();
    const Operation<void> done = promise.operation();
    const std::jthread poster = post_one_at_a_time(worker.ref(), promise);
    while (!done.ready()) {
        if (worker.poll() == 0 && worker.arm()) {
            ASSERT_TRUE(signalled(worker, 30s));
        }
    }
}

TEST(Mailbox, SignalsTheDescriptorOnlyWhileTheWorkerIsArmed) {
    Worker worker;
    int calls = 0;
    worker.ref().post([&calls] { ++calls; });
    EXPECT_FALSE(signalled(worker));
    EXPECT_FALSE(worker.arm());
    EXPECT_EQ(worker.poll(), 1U);

    ASSERT_TRUE(worker.arm());
    ASSERT_TRUE(worker.arm());
    worker.ref().post([&calls] { ++calls; });
    EXPECT_TRUE(signalled(worker));
    worker.poll();
    EXPECT_FALSE(signalled(worker));
    EXPECT_EQ(calls, 2);
}

TEST(Mailbox, ACallThatThrowsIsReportedAndTheNextStillRuns) {
    Worker worker;
    bool ran = false;
    worker.ref().post([] { throw std::runtime_error("from a posted call"); });
    worker.ref().post([&ran] { ran = true; });
    worker.poll();
    EXPECT_TRUE(ran);
    EXPECT_EQ(worker.stats().unhandled_exceptions, 1U);
}

TEST(Mailbox, RunsExactlyTheAcceptedCallsWhenTheWorkerGoesUnderItsPosters) {
    for (int round = 0; round < 100; ++round) {
        std::atomic<int> accepted = 0;
        int ran = 0;
        {
            std::latch started(2);
            std::array<std::jthread, 2> posters;
            Worker worker;
            ASSERT_TRUE(worker.arm());
            for (std::jthread& poster : posters) {
                poster = std::jthread([&, ref = worker.ref()] {
                    started.count_down();
                    const auto call = [&ran] { ++ran; };
                    for (int i = 0; i < 1000 && ref.post(call); ++i) ++accepted;
                });
            }
            started.wait();
        }
        ASSERT_EQ(ran, accepted);
    }
}

TEST(Mailbox, AForkedChildNeitherPostsNorRunsItsParentsCalls) {
    Worker worker;
    pid_t child = -1;
    bool ran = false;
    worker.ref().post([&child] { child = ::fork(); });
    worker.ref().post([&ran] { ran = true; });
    worker.poll();
    if (child == 0) ::_exit(ran || worker.ref().post([] {}) ? 1 : 0);
    int status = -1;
    ASSERT_EQ(::waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(ran);
}

}  // namespace
}  // namespace belay::test
