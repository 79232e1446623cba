#pragma once

#include "runtime/backoff.hpp"
#include "runtime/loop.hpp"

namespace belay::detail {

/// Waits for a GPU, which has no descriptor to signal. A callback from the driver would hold up the stream
/// behind it, so a loop that sleeps looks again on a timer.
class GpuPoller : Poller {
protected:
    explicit GpuPoller(Loop& loop) noexcept : loop_(loop), timer_([this] { loop_.wake(*this); }) {}
    ~GpuPoller() = default;

    Loop& loop() const noexcept { return loop_; }
    void start_polling() noexcept {
        backoff_ = {};
        loop_.wake(*this);
    }
    void stop_polling() noexcept {
        timer_.stop();
        unlink();
    }

private:
    static constexpr Duration longest_sleep = std::chrono::microseconds(400);

    bool arm() final {
        loop_.start_after(timer_, std::min(backoff_.next(), longest_sleep));
        return true;
    }

    Loop& loop_;
    Timer timer_;
    Backoff backoff_;
};

}  // namespace belay::detail
