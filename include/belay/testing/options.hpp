// What a Simulation is given, and what it throws.
#pragma once

#include <belay/detail/export.hpp>
#include <belay/duration.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <stdexcept>

namespace belay {

/// A simulation's settings. Its constructor throws `invalid_argument` for one that is out of range.
struct SimulationOptions {
    /// The same seed, settings and program give the same run.
    std::uint64_t seed = 1;
    /// Whether devices perform one-sided operations, as on verbs. If not, all are checked, as on tcp.
    bool native = true;
    /// The longest that a device, a wire or a worker takes over one step. Most take far less.
    Duration max_delay = std::chrono::microseconds(50);
    /// The most that a device moves in one step: at least 8.
    std::size_t piece_size = 4096;
    /// The most frames, and native requests, that a link has in flight. Each link gets a depth up to this.
    std::size_t queue_depth = 16;
    /// The chance, from 0 to 1, that a device fails to register memory for a lease or a native transfer.
    double registration_failures = 0;
    /// How long one call of run(), Worker::run() or ~Worker may wait, in virtual time.
    Duration time_limit = std::chrono::hours(1);
    /// The chance, from 0 to 1, that a device performs one-sided requests in any order, and lets messages
    /// overtake them, as EFA does. Any other device lets only reads be overtaken, as InfiniBand does.
    double reordering = 1.0 / 3;
    /// The longest that a device goes on touching memory after its connection has ended.
    Duration quiesce_time = Duration::zero();
    /// How many devices each worker has: 1 to 32. With several, connections use them all, as with
    /// VerbsOptions::devices, and handshakes go over a network of their own.
    std::size_t rails = 1;
};

/// One of a simulated worker's devices, with its cable.
struct SimulatedRail {
    enum class State {
        up,
        dark,  ///< Nothing gets through. What was sent meanwhile arrives late, once the rail is up again.
        down,  ///< It is dark, and the device reports that.
    };

    State state = State::up;
    /// What each connection gets of it, in each direction. Zero means no limit.
    double bytes_per_second = 0;
    /// It reaches only devices of the same subnet, which the workers can learn only by trying.
    unsigned subnet = 0;
    /// How far it is from the worker's memory: 0 to 2.
    unsigned distance = 0;
};

/// Thrown when a run cannot go on: the oracle saw a device touch memory that it should not have, or a wait
/// passed SimulationOptions::time_limit. The message has the seed and the virtual time.
class BELAY_API SimulationFailure : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

}  // namespace belay
