#pragma once

#include <belay/detail/export.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace belay {

/// Running totals, of one connection or of all that a worker has had.
struct Counters {
    std::uint64_t messages_sent = 0, messages_received = 0;  ///< Only whole ones count.
    std::uint64_t bytes_sent = 0, bytes_received = 0;        ///< In messages.
    std::uint64_t writes = 0, reads = 0, atomics = 0;        ///< This end's successful ones.
    std::uint64_t bytes_written = 0, bytes_read = 0;         ///< By those writes and reads.
    std::uint64_t credit_stalls = 0;  ///< How often this end had to ask the peer for room.

    // These count sends, one-sided operations and lending, but not waits such as receive() and flush().
    std::uint64_t failed = 0;     ///< Refused at once or failed later, other than by cancelling.
    std::uint64_t cancelled = 0;  ///< Timeouts count too.
    std::uint64_t abandoned = 0;  ///< Those of the cancelled that were already in flight.

    /// Leases that the peer did not let go of within Options::revoke_grace.
    std::uint64_t forced_fences = 0;

    /// What the peer did with our leases on the checked path. Native access passes this worker by.
    std::uint64_t bytes_written_by_peer = 0, bytes_read_by_peer = 0, atomics_by_peer = 0;

    /// Adds each of the other's to ours.
    BELAY_API Counters& operator+=(const Counters& other) noexcept;
};

/// A connection at one moment.
struct ConnectionStats {
    std::size_t operations_in_flight = 0;  ///< Queued or under way; waits, such as receive(), do not count.
    std::size_t operations_abandoned = 0;  ///< Cancelled or detached, and still holding memory.
    std::size_t leases = 0;                ///< Given to the peer, and not yet fenced.
    std::size_t bytes_held = 0;            ///< Kept from reuse for abandoned work.
    std::size_t bytes_for_peer = 0;        ///< Counted against Options::peer_memory_limit.
    Counters totals{};                     ///< Since it was made.
};

/// Whether a rail carries work.
enum class RailState {
    down,          ///< It has yet to be paired with the peer's device, or to rejoin.
    up,            ///< It takes work.
    failing_over,  ///< It has been given up. Its work moves to the others once both ends have halted it.
};

/// One rail of a connection that has several. The totals are of this end's work, since the connection began.
struct RailStats {
    std::string device{}, peer_device{};  ///< Until the rail has first been up, they are a guess.
    RailState state = RailState::down;
    std::uint64_t bytes_written = 0, bytes_read = 0;  ///< By native requests that succeeded on it.
    std::uint64_t bytes_sent = 0;      ///< In frames: messages, checked operations and control.
    std::uint64_t bytes_repeated = 0;  ///< Of requests that had to be posted again after it failed.
    std::uint64_t failures = 0;        ///< How often it has been given up.
};

/// A worker at one moment.
struct Stats {
    std::size_t connections = 0;             ///< Open, or still closing.
    std::size_t operations_in_flight = 0;    ///< Pending on connections; timers and tasks do not count.
    std::size_t operations_abandoned = 0;    ///< Cancelled or detached, and still holding memory.
    std::size_t leases = 0;                  ///< Not yet fenced.
    std::size_t bytes_allocated = 0;         ///< In live buffers from the pool.
    std::size_t bytes_held = 0;              ///< Kept from reuse for abandoned work.
    std::size_t bytes_mapped = 0;            ///< In the pool's slabs, used or not.
    std::size_t bytes_for_peers = 0;         ///< Counted against Options::total_peer_memory_limit.
    std::uint64_t unhandled_exceptions = 0;  ///< So far; see Options::on_unhandled_exception.
    Counters totals{};                       ///< Connections that have ended count too.

    /// Adds each of the other's to ours, for a sum over workers.
    BELAY_API Stats& operator+=(const Stats& other) noexcept;
};

}  // namespace belay
