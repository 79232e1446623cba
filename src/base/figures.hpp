// Every field of the structs in <belay/stats.hpp>, for whatever has to go through them all.
#pragma once

#include <belay/stats.hpp>

#include <array>
#include <string_view>

namespace belay::detail {

template <class Struct, class Value>
struct Figure {
    Value Struct::* field;
    std::string_view name, meaning;
};

inline constexpr auto counter_figures = std::to_array<Figure<Counters, std::uint64_t>>({
    {&Counters::messages_sent, "messages_sent", "Messages sent."},
    {&Counters::messages_received, "messages_received", "Messages received."},
    {&Counters::bytes_sent, "sent_bytes", "Bytes sent in messages."},
    {&Counters::bytes_received, "received_bytes", "Bytes received in messages."},
    {&Counters::writes, "writes", "One-sided writes that succeeded."},
    {&Counters::reads, "reads", "One-sided reads that succeeded."},
    {&Counters::atomics, "atomics", "Atomics that succeeded."},
    {&Counters::bytes_written, "written_bytes", "Bytes of the writes that succeeded."},
    {&Counters::bytes_read, "read_bytes", "Bytes of the reads that succeeded."},
    {&Counters::credit_stalls, "credit_stalls", "Times that a peer had to be asked for room."},
    {&Counters::failed, "failed", "Operations that failed, other than by cancelling."},
    {&Counters::cancelled, "cancelled", "Operations that were cancelled or timed out."},
    {&Counters::abandoned, "abandoned", "Operations that were cancelled in flight."},
    {&Counters::forced_fences, "forced_fences", "Leases that a peer did not let go of in time."},
    {&Counters::bytes_written_by_peer, "peer_written_bytes", "Bytes that peers wrote on the checked path."},
    {&Counters::bytes_read_by_peer, "peer_read_bytes", "Bytes that peers read on the checked path."},
    {&Counters::atomics_by_peer, "peer_atomics", "Atomics of peers on the checked path."},
});
static_assert(counter_figures.size() * sizeof(std::uint64_t) == sizeof(Counters));

inline constexpr auto worker_figures = std::to_array<Figure<Stats, std::size_t>>({
    {&Stats::connections, "connections", "Connections that are open or closing."},
    {&Stats::operations_in_flight, "operations_in_flight", "Operations that are pending on connections."},
    {&Stats::operations_abandoned, "operations_abandoned", "Abandoned operations that still hold memory."},
    {&Stats::leases, "leases", "Leases that are not yet fenced."},
    {&Stats::bytes_allocated, "allocated_bytes", "Bytes in live buffers from the pool."},
    {&Stats::bytes_held, "held_bytes", "Bytes kept from reuse for abandoned work."},
    {&Stats::bytes_mapped, "mapped_bytes", "Bytes in the slabs of the pool."},
    {&Stats::bytes_for_peers, "peer_memory_bytes", "Bytes counted against the limit on memory for peers."},
});

inline constexpr auto connection_figures = std::to_array<Figure<ConnectionStats, std::size_t>>({
    {&ConnectionStats::operations_in_flight, "operations_in_flight",
     "Operations that are queued or under way."},
    {&ConnectionStats::operations_abandoned, "operations_abandoned",
     "Abandoned operations that still hold memory."},
    {&ConnectionStats::leases, "leases", "Leases that are not yet fenced."},
    {&ConnectionStats::bytes_held, "held_bytes", "Bytes kept from reuse for abandoned work."},
    {&ConnectionStats::bytes_for_peer, "peer_memory_bytes",
     "Bytes counted against the limit on memory for the peer."},
});

}  // namespace belay::detail
