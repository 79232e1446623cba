// The loops that `belay perf` times. They are ordinary coroutines, as a user would write them.
#pragma once

#include "perf/measurement.hpp"
#include "perf/stopwatch.hpp"

#include <belay/belay.hpp>

#include <cstddef>

namespace belay::cli {

/// Every operation uses the same memory, as in ucx_perftest and ib_write_bw.
struct Workload {
    Connection peer;
    Verb verb;
    Buffer local;
    RemoteRegion remote;  ///< Empty for Verb::send.
};

/// Each operation waits for the one before; a send, for its echo.
Task<> one_at_a_time(Workload& workload, Stopwatch& watch);
/// Keeps `in_flight` operations going.
Task<> pipelined(Workload& workload, std::size_t in_flight, Stopwatch& watch);
/// The machine's own limit, for comparison.
void copy_repeatedly(const Buffer& from, const Buffer& to, Stopwatch& watch);

}  // namespace belay::cli
