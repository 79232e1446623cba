#pragma once

#include "perf/measurement.hpp"
#include "support/units.hpp"

#include <cstddef>
#include <cstdint>
#include <vector>

namespace belay::cli {

/// Times a loop and tells it when to end, without allocating:
///
///     watch.start();
///     do { ... } while (watch.tick());
///     watch.stop();
///
/// Reading the clock costs more than some operations do, so it is read once a lap, of one or more ticks.
class Stopwatch {
public:
    Stopwatch(Duration limit, std::uint64_t ticks_per_lap);

    void start();
    /// Counts one operation. False once the time is up.
    bool tick() { return ++ticks_ != end_of_lap_ || finish_lap(); }
    void stop();

    std::uint64_t ticks() const noexcept { return ticks_; }
    double ticks_per_second() const { return static_cast<double>(ticks_) / Seconds(elapsed_).count(); }
    /// Of this process, between start() and stop().
    std::uint64_t allocations() const noexcept { return allocations_; }
    /// Percentiles of the laps, for ticks that each cover `trips` one-way trips.
    Latency latency(int trips);

    /// How long the laps of another run of this loop must be for the clock to take only `share` of them.
    std::uint64_t ticks_per_lap_for(double share) const;

private:
    bool finish_lap();

    Duration limit_;
    std::uint64_t ticks_per_lap_;
    std::uint64_t ticks_ = 0, end_of_lap_;
    std::vector<Duration> laps_;  // the first of them, if there are more than it has room for
    std::size_t laps_recorded_ = 0;
    Clock::time_point start_, start_of_lap_;
    Duration elapsed_{};
    std::uint64_t allocations_at_start_ = 0, allocations_ = 0;
};

}  // namespace belay::cli
