#include "runtime/background.hpp"

#include "base/failure.hpp"
#include "base/signals.hpp"

#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

namespace belay::detail {

namespace {

constexpr std::size_t max_threads = 4;

struct Backlog {
    std::mutex mutex;
    std::deque<std::function<void()>> jobs;
    std::size_t threads = 0;
    ForkGuard fork_guard;
};

// Never destroyed, since nobody waits for its threads. A forked child has none of them, and starts afresh.
Backlog* current_backlog() {
    static std::atomic<Backlog*> current{nullptr};
    Backlog* known = current.load();
    if (known != nullptr && !known->fork_guard.inherited()) return known;
    auto fresh = std::make_unique<Backlog>();
    return current.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known;
}

void work_through(Backlog* backlog) {
    std::unique_lock lock(backlog->mutex);
    while (!backlog->jobs.empty()) {
        std::function<void()> job = std::move(backlog->jobs.front());
        backlog->jobs.pop_front();
        lock.unlock();
        std::exchange(job, nullptr)();
        lock.lock();
    }
    --backlog->threads;
}

}  // namespace

void run_in_background(Loop& loop, std::function<void()> job) {
    if (Environment* environment = loop.environment()) return environment->run_in_background(std::move(job));
    Backlog* backlog = current_backlog();
    const std::lock_guard lock(backlog->mutex);
    if (backlog->threads < max_threads) {
        try {
            const OutsideSignalsBlocked blocked;
            std::thread(work_through, backlog).detach();
            ++backlog->threads;
        } catch (const std::system_error& error) {
            if (backlog->threads == 0) {
                system_failure(Errc::out_of_memory, "cannot start a thread", error.code().value()).raise();
            }
        }
    }
    backlog->jobs.push_back(std::move(job));
}

}  // namespace belay::detail
