#pragma once

#include <belay/options.hpp>

#include <chrono>
#include <optional>

namespace belay::python {

/// Decides whether a worker that has run out of work sleeps at once.
///
/// Waking a core takes longer than a round trip over shared memory. So while work keeps coming within
/// Options::spin_time, the worker stays awake for that long. It does not when the last wait was any longer.
class Pace {
public:
    using Clock = std::chrono::steady_clock;

    explicit Pace(const Options& options) noexcept
        : patience_(options.polling == Polling::blocking ? Duration::zero() : options.spin_time) {}

    void on_work(Clock::time_point now) noexcept {
        if (idle_since_) brisk_ = now - *idle_since_ < patience_;
        idle_since_.reset();
    }
    bool stays_awake(Clock::time_point now) noexcept {
        if (!idle_since_) idle_since_ = now;
        return brisk_ && now - *idle_since_ < patience_;
    }

private:
    Duration patience_;
    std::optional<Clock::time_point> idle_since_;
    bool brisk_ = false;
};

}  // namespace belay::python
