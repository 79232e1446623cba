#pragma once

#include "runtime/timer.hpp"

#include <algorithm>
#include <utility>

namespace belay::detail {

/// Paces the polling of a library that no descriptor watches: each sleep is half as long as it has been idle.
class PollPace {
public:
    void on_work() noexcept { worked_ = true; }

    Duration next_sleep(TimePoint now) noexcept {
        if (std::exchange(worked_, false)) idle_since_ = now;
        return std::clamp((now - idle_since_) / 2, shortest_sleep, longest_sleep);
    }

private:
    static constexpr Duration shortest_sleep = std::chrono::microseconds(50);
    static constexpr Duration longest_sleep = std::chrono::milliseconds(50);

    bool worked_ = true;
    TimePoint idle_since_;
};

}  // namespace belay::detail
