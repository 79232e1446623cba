#pragma once

#include <belay/duration.hpp>
#include <belay/verbs/devices.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace belay::verbs {

/// What one end of a raw connection has to know about the other. Plain data, in this machine's byte order.
struct Endpoint {
    Gid gid{};              ///< May be all zeros within an InfiniBand subnet.
    std::uint16_t lid = 0;  ///< Zero on RoCE.
    /// How many reads and atomics it takes at once.
    std::uint16_t outstanding_reads = 1;
    std::uint32_t queue_pair = 0;      ///< Its number: 24 bits.
    std::uint32_t first_sequence = 0;  ///< The sequence number of the first packet that it sends: 24 bits.
    /// In bytes. Both ends have to use the smaller of the two. Zero stands for the same as ours.
    std::uint32_t mtu = 0;
};

/// A raw connection's queue pair, with the values that its VerbsOptions came to.
struct QueuePairState {
    /// How far along it is. It never goes back.
    enum class Stage {
        unconnected,  ///< It takes receives, and holds other work back.
        connected,    ///< The device is ready to send and receive.
        failed,       ///< The device has stopped it, and the connection is about to end.
        ended,        ///< It is gone, and the other fields are as they last were.
    };

    Stage stage = Stage::ended;  ///< When the device was asked.
    std::string device{};        ///< Its name.
    unsigned port = 0;           ///< Counted from 1.
    unsigned gid_index = 0;      ///< In the port's table.
    std::uint32_t number = 0;    ///< As in Endpoint::queue_pair and Event::queue_pair.

    // What it was made with.

    std::size_t send_queue_depth = 0;        ///< Work requests in flight.
    std::size_t receive_queue_depth = 0;     ///< Receives posted.
    std::size_t completion_queue_depth = 0;  ///< Shared with other connections.
    std::size_t scatter_entries = 0;         ///< Buffers in one work request.
    std::size_t inline_size = 0;             ///< In bytes.

    // What the device reports, from when it is connected.

    std::uint32_t peer_number = 0;       ///< Of the peer's queue pair.
    std::uint32_t send_sequence = 0;     ///< Some devices report the first packet's, and some the next one's.
    std::uint32_t receive_sequence = 0;  ///< The same, for the peer's packets.
    unsigned outstanding_reads = 0;      ///< Reads and atomics that this end may have in flight.
    unsigned peer_outstanding_reads = 0;  ///< Those that the peer may.
    Duration ack_timeout{};               ///< After rounding.
    unsigned retry_count = 0;             ///< After an ack_timeout.
    unsigned rnr_retry_count = 0;         ///< 7 is for ever.
    Duration rnr_timer{};                 ///< After rounding.
    std::size_t mtu = 0;                  ///< In bytes.
    std::uint16_t partition_key = 0;      ///< With its membership bit.
    unsigned service_level = 0;           ///< Soft-RoCE always reports 0.
    unsigned traffic_class = 0;           ///< Zero on a path by LID.
    std::uint32_t flow_label = 0;         ///< Zero on a path by LID.
    unsigned hop_limit = 0;               ///< Zero on a path by LID.
};

}  // namespace belay::verbs
