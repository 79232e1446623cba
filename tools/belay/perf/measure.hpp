#pragma once

#include "perf/measurement.hpp"

#include <belay/belay.hpp>

#include <cstddef>

namespace belay::cli {

/// Times one verb at one size: its latency, its throughput, then `memcpy`, each after a warm-up.
Task<Measurement> measure(Worker& worker, Connection peer, Verb verb, std::size_t size, Method method);

}  // namespace belay::cli
