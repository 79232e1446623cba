#pragma once

#include <cstddef>
#include <cstdint>

namespace belay {

/// Running totals, of one connection or of all that a worker has had.
struct Counters {
    std::uint64_t messages_sent = 0, messages_received = 0;
    std::uint64_t bytes_sent = 0, bytes_received = 0;  ///< In messages.
    std::uint64_t writes = 0, reads = 0, atomics = 0;  ///< That this end began and that succeeded.
    std::uint64_t bytes_written = 0, bytes_read = 0;
    std::uint64_t credit_stalls = 0;  ///< How often this end had to ask the peer for room.
};

/// A worker at one moment.
struct Stats {
    std::size_t connections = 0;           ///< Open, or still closing.
    std::size_t operations_in_flight = 0;  ///< Pending on connections; timers and tasks do not count.
    std::size_t operations_abandoned = 0;  ///< Cancelled or detached, and still holding memory.
    std::size_t leases = 0;                ///< Not yet fenced.
    std::size_t bytes_allocated = 0;       ///< In live buffers from the pool.
    std::size_t bytes_held = 0;            ///< Kept from reuse for abandoned work.
    std::size_t bytes_mapped = 0;          ///< In the pool's slabs, used or not.
    std::size_t bytes_for_peers = 0;       ///< Counted against Options::total_peer_memory_limit.
    std::uint64_t unhandled_exceptions = 0;
    Counters totals{};
};

}  // namespace belay
