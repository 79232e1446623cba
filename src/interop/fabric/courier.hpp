#pragma once

#include <belay/detail/fabric_job.hpp>

#include "base/fork.hpp"
#include "interop/fabric/thread.hpp"

#include <exception>
#include <functional>
#include <memory>
#include <span>

namespace belay::fabric::detail {

/// The delivery thread. Jobs keep it, so it may outlive its service.
class BELAY_API Courier : public std::enable_shared_from_this<Courier>, Pinned {
public:
    explicit Courier(std::function<void(std::exception_ptr)> on_exception) noexcept
        : on_exception_(std::move(on_exception)) {}

    void start();
    /// Runs `errand` on the thread, or here and now after close(). False if it is discarded, because such
    /// calls are nested too deeply.
    bool send(std::unique_ptr<Errand> errand);
    /// Lets the thread end once it has run what was sent.
    void close() noexcept { errands_.close(); }
    void join() noexcept { thread_.join(); }

    void report_current_exception() noexcept;
    /// True in a forked child, which has none of the service's threads.
    bool inherited() const noexcept { return fork_guard_.inherited(); }

private:
    void run(std::span<std::unique_ptr<Errand>> errands) noexcept;

    const std::function<void(std::exception_ptr)> on_exception_;
    belay::detail::ForkGuard fork_guard_;
    Chute<std::unique_ptr<Errand>> errands_;
    Thread thread_;
};

}  // namespace belay::fabric::detail
