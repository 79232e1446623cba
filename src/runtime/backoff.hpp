#pragma once

#include <belay/duration.hpp>

#include <algorithm>

namespace belay::detail {

/// Growing intervals between checks of something that does not say when it is over.
class Backoff {
public:
    Duration next() noexcept {
        using namespace std::chrono_literals;
        return interval_ = std::clamp<Duration>(2 * interval_, 50us, 20ms);
    }

private:
    Duration interval_{};
};

}  // namespace belay::detail
