// What `belay perf` measures, and what it finds.
#pragma once

#include "support/units.hpp"

#include <belay/lease.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace belay::cli {

enum class Verb { send, write, read, fetch_add, compare_exchange };

constexpr bool is_atomic(Verb verb) { return verb == Verb::fetch_add || verb == Verb::compare_exchange; }

/// Where the memory is at both ends.
enum class Memory { host, cuda };

struct Method {
    Duration duration = std::chrono::milliseconds(100);
    std::size_t in_flight = 64;
    Path path = Path::automatic;
    Memory memory = Memory::host;
};

/// Of one operation at a time: from its start to its completion, or half of a send's round trip.
struct Latency {
    Seconds mean, p50, p90, p99, p999, max;
    std::size_t samples;
    std::uint64_t operations_per_sample;
};

struct Measurement {
    std::string transport;
    Verb verb{};
    std::size_t size = 0;

    Latency latency{};
    double operations_per_second = 0;  ///< With Method::in_flight at a time.
    double memcpys_per_second = 0;     ///< Of the same size, on one core.

    /// Timed operations, and the heap allocations that each end made during them.
    std::uint64_t operations = 0, own_allocations = 0, peer_allocations = 0;

    double bytes_per_second() const { return operations_per_second * static_cast<double>(size); }
    double memcpy_bytes_per_second() const { return memcpys_per_second * static_cast<double>(size); }
    double allocations_per_operation() const {
        return static_cast<double>(own_allocations + peer_allocations) / static_cast<double>(operations);
    }
};

}  // namespace belay::cli
