#pragma once

#include <belay/duration.hpp>

#include <algorithm>

namespace belay::detail::multirail {

/// How long a rail has lately taken for each byte of large requests.
class Pace {
public:
    bool measured() const noexcept { return nanoseconds_per_byte_ > 0; }
    /// Returns zero unless measured().
    double nanoseconds_per_byte() const noexcept { return nanoseconds_per_byte_; }
    Duration time_for(std::size_t bytes) const noexcept {
        return Duration(static_cast<Duration::rep>(nanoseconds_per_byte_ * static_cast<double>(bytes)));
    }

    /// `alone` says that the rail had nothing else, so that `elapsed` covers all of the work on these bytes.
    void measure(std::size_t bytes, Duration elapsed, bool alone) noexcept {
        const double sample =
            static_cast<double>(std::max<Duration::rep>(elapsed.count(), 1)) / static_cast<double>(bytes);
        double& pace = nanoseconds_per_byte_;
        // A worker that is slow to poll makes a sample too long, so one long sample counts for little.
        pace = !measured() || (alone && sample < pace) ? sample
                                                       : pace + ((std::min(sample, 4 * pace) - pace) / 4);
    }

private:
    double nanoseconds_per_byte_ = 0;
};

}  // namespace belay::detail::multirail
