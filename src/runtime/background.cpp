#include "runtime/background.hpp"

#include "base/failure.hpp"
#include "base/signals.hpp"

#include <deque>
#include <mutex>
#include <thread>

namespace belay::detail {

namespace {

// A name server that does not answer keeps a thread for many seconds, and must not hold up other jobs.
constexpr std::size_t max_threads = 64;

struct ThreadPool {
    std::mutex mutex;
    std::deque<std::function<void()>> jobs;
    std::size_t threads = 0;
};

void run_jobs(ThreadPool* pool) {
    std::unique_lock lock(pool->mutex);
    while (!pool->jobs.empty()) {
        std::function<void()> job = std::move(pool->jobs.front());
        pool->jobs.pop_front();
        lock.unlock();
        std::exchange(job, nullptr)();
        lock.lock();
    }
    --pool->threads;
}

}  // namespace

void start_thread(std::function<void()> body) try {
    const OutsideSignalsBlocked blocked;
    std::thread(std::move(body)).detach();
} catch (const std::system_error& error) {
    system_failure(Errc::out_of_memory, "cannot start a thread", error.code().value()).raise();
}

void run_in_background(Loop& loop, std::function<void()> job) {
    if (Environment* environment = loop.environment()) return environment->run_in_background(std::move(job));
    run_in_background(std::move(job));
}

void run_in_background(std::function<void()> job) {
    ThreadPool* pool = &process_wide<ThreadPool>();
    const std::lock_guard lock(pool->mutex);
    if (pool->threads < max_threads) {
        try {
            start_thread([pool] { run_jobs(pool); });
            ++pool->threads;
        } catch (const Exception&) {
            if (pool->threads == 0) throw;
        }
    }
    pool->jobs.push_back(std::move(job));
}

}  // namespace belay::detail
