#pragma once

#include <belay/detail/fabric_job.hpp>

#include "base/fork.hpp"

#include <exception>
#include <thread>
#include <vector>

namespace belay::fabric::detail {

/// A thread that runs callbacks in order, and takes none of the program's signals. It keeps itself alive
/// until it is closed. A callback may stop or destroy the service, so any thread may join or destroy this.
class BELAY_API ServiceThread : public std::enable_shared_from_this<ServiceThread>, Immovable {
public:
    explicit ServiceThread(std::function<void(std::exception_ptr)> on_exception = {}) noexcept
        : on_exception_(std::move(on_exception)) {}
    ~ServiceThread();

    /// Errors: out_of_memory.
    void start(const char* name);
    /// Runs `callback` on the thread, or inline after close(). Returns false if it discards the callback,
    /// because inline calls are nested too deeply.
    bool post(std::unique_ptr<Callback> callback);
    /// Lets the thread end once it has run what was posted.
    void close() noexcept;
    /// Does nothing on the thread itself.
    void join() noexcept;

    bool is_current() const noexcept;
    /// Returns false in a forked child, which has none of its parent's threads.
    bool exists() const noexcept { return !fork_guard_.inherited(); }

private:
    friend void report_current_exception(ServiceThread& thread) noexcept;

    std::vector<std::unique_ptr<Callback>> take_batch();
    void run(std::span<std::unique_ptr<Callback>> batch) noexcept;

    const std::function<void(std::exception_ptr)> on_exception_;
    belay::detail::ForkGuard fork_guard_;
    std::mutex queue_mutex_, thread_mutex_;
    std::condition_variable changed_;
    std::vector<std::unique_ptr<Callback>> queue_;
    bool closed_ = false;
    std::thread thread_;
};

}  // namespace belay::fabric::detail
