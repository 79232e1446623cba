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
    std::uint32_t queue_pair = 0;
    std::uint32_t first_sequence = 0;
    /// In bytes. Both ends have to use the smaller of the two. Zero stands for the same as ours.
    std::uint32_t mtu = 0;
};

/// A raw connection's queue pair. Most fields mean what those of VerbsOptions do.
struct QueuePairState {
    enum class Stage {
        unconnected,
        connected,
        failed,  ///< The device has stopped it, and the connection is about to end.
        ended,   ///< It is gone, and the other fields are as they last were.
    };

    Stage stage = Stage::ended;
    std::string device{};
    unsigned port = 0;
    unsigned gid_index = 0;
    std::uint32_t number = 0;

    // What it was made with.
    std::size_t send_queue_depth = 0;
    std::size_t receive_queue_depth = 0;
    std::size_t completion_queue_depth = 0;
    std::size_t scatter_entries = 0;
    std::size_t inline_size = 0;

    // What the device reports, from when it is connected.
    std::uint32_t peer_number = 0;
    std::uint32_t send_sequence = 0;  ///< Some devices report the first, and some the next.
    std::uint32_t receive_sequence = 0;
    unsigned outstanding_reads = 0;
    unsigned peer_outstanding_reads = 0;
    Duration ack_timeout{};
    unsigned retry_count = 0;
    unsigned rnr_retry_count = 0;
    Duration rnr_timer{};
    std::size_t mtu = 0;
    std::uint16_t partition_key = 0;
    unsigned service_level = 0;
    unsigned traffic_class = 0;
    std::uint32_t flow_label = 0;
    unsigned hop_limit = 0;
};

}  // namespace belay::verbs
