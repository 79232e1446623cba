#include "perf/stopwatch.hpp"

#include "perf/allocations.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace belay::cli {
namespace {

constexpr Duration shortest_expected_lap = std::chrono::nanoseconds(100);
constexpr Duration::rep most_laps = 1 << 22;

/// The least of several tries, since any of them may be preempted.
Seconds measure_clock_cost() {
    constexpr int tries = 10, reads = 100;
    Seconds least = Seconds::max();
    for (int attempt = 0; attempt < tries; ++attempt) {
        const Clock::time_point first = Clock::now();
        Clock::time_point last = first;
        for (int read = 0; read < reads; ++read) last = Clock::now();
        least = std::min(least, Seconds(last - first) / reads);
    }
    return least;
}

}  // namespace

// The laps are zeroed here, so that their page faults are not timed.
Stopwatch::Stopwatch(Duration limit, std::uint64_t ticks_per_lap)
    : limit_(limit),
      ticks_per_lap_(ticks_per_lap),
      end_of_lap_(ticks_per_lap),
      laps_(std::clamp<Duration::rep>(limit / shortest_expected_lap, 1, most_laps)) {}

void Stopwatch::start() {
    allocations_at_start_ = heap_allocations();
    start_ = start_of_lap_ = Clock::now();
}

bool Stopwatch::finish_lap() {
    const Clock::time_point now = Clock::now();
    if (laps_recorded_ < laps_.size()) laps_[laps_recorded_++] = now - start_of_lap_;
    start_of_lap_ = now;
    end_of_lap_ += ticks_per_lap_;
    return now - start_ < limit_;
}

void Stopwatch::stop() {
    elapsed_ = Clock::now() - start_;
    allocations_ = heap_allocations() - allocations_at_start_;
}

Latency Stopwatch::latency(int trips) {
    const std::span laps(laps_.data(), laps_recorded_);
    std::ranges::sort(laps);
    const double trips_per_lap = static_cast<double>(ticks_per_lap_) * trips;
    const auto percentile = [&](double fraction) {
        const auto rank = static_cast<std::size_t>(std::ceil(fraction * static_cast<double>(laps.size())));
        return Seconds(laps[rank - 1]) / trips_per_lap;
    };
    const Seconds total = std::accumulate(laps.begin(), laps.end(), Duration());
    return {.mean = total / static_cast<double>(laps.size()) / trips_per_lap,
            .p50 = percentile(0.5),
            .p90 = percentile(0.9),
            .p99 = percentile(0.99),
            .p999 = percentile(0.999),
            .max = percentile(1),
            .samples = laps.size(),
            .operations_per_sample = ticks_per_lap_};
}

std::uint64_t Stopwatch::ticks_per_lap_for(double share) const {
    static const Seconds clock_cost = measure_clock_cost();
    const Seconds per_tick = Seconds(1 / ticks_per_second()) - clock_cost / ticks_per_lap_;
    const Seconds work = std::max(per_tick, Seconds(Duration(1)));
    return 1 + static_cast<std::uint64_t>(clock_cost / share / work);
}

}  // namespace belay::cli
