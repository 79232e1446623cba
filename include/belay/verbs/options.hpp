#pragma once

#include <belay/duration.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace belay {

namespace verbs {

/// Something that a device reported by itself, rather than as the result of an operation.
struct Event {
    /// What happened, and so what becomes of connections. One that has other rails loses only a rail.
    enum class Kind {
        device_failed,            ///< Ends every connection on the device.
        completion_queue_failed,  ///< Ends the connections that share it.
        queue_pair_failed,        ///< Ends its connection.
        port_down,                ///< Ends the port's connections, unless it is up within peer_timeout.
        port_up,                  ///< Spares them, if it comes in time.
        port_changed,             ///< Its addresses, partitions or subnet manager.
        other,                    ///< Ends nothing. Only the description tells these apart.
    };

    Kind kind = Kind::other;       ///< Several of a device's events may share one.
    std::string device{};          ///< Its name.
    unsigned port = 0;             ///< Zero unless it is about a port.
    std::uint32_t queue_pair = 0;  ///< Its number; zero unless it is about one.
    std::string description{};     ///< In the words of libibverbs.
};

}  // namespace verbs

/// Settings of the `verbs` transport and of raw connections. What is unset is chosen to suit the device. What
/// is set and beyond the device makes a connection `unsupported`, and the message gives the limit.
struct VerbsOptions {
    // Where connections leave this host. Unset, it is wherever their local address is.

    std::string device{};                 ///< Such as "mlx5_0".
    std::optional<unsigned> port{};       ///< Counted from 1.
    std::optional<unsigned> gid_index{};  ///< One of the port's GidInfo::index.

    // Queues.

    /// Work requests in flight on each connection: 16 to 4096.
    std::size_t send_queue_depth = 128;
    /// Receives that a connection's peer may fill at a time: 4 to 1024. The transport's have 16 KiB each.
    std::size_t receive_queue_depth = 32;
    /// Connections share a completion queue for as long as both queues of each fit. Unset: up to 16383.
    std::optional<std::size_t> completion_queue_depth{};
    /// Pieces of local memory in one work request: 1 to 32. Unset: up to 4.
    std::optional<std::size_t> scatter_entries{};
    /// Sends and writes of up to this many bytes are copied into their work request. Unset: up to 256.
    std::optional<std::size_t> inline_size{};
    /// Reads and atomics in flight in each direction: 1 to 255. The peer may allow fewer. Unset: up to 16.
    std::optional<unsigned> outstanding_reads{};
    /// If false, each lease gets a registration of its own, as on devices without windows.
    bool memory_windows = true;

    // Retransmission. Times are rounded up to the next that a device can keep.

    /// How long a packet may go unacknowledged. Unset: all tries together take about Options::peer_timeout.
    std::optional<Duration> ack_timeout{};
    /// How often it is then sent again: 0 to 7.
    unsigned retry_count = 7;
    /// How often a raw send that finds no receive posted is repeated: 0 to 6, or 7 for ever.
    unsigned rnr_retry_count = 7;
    /// How long the peer is told to wait before it repeats one: 10 µs to 655.36 ms.
    Duration rnr_timer = std::chrono::microseconds(640);

    // Packets. Unset, these are as librdmacm finds them for the route, and otherwise as stated.

    /// In bytes: a power of two from 256 to 4096. The peer's may be smaller. Unset: the port's.
    std::optional<std::size_t> mtu{};
    std::optional<std::uint16_t> partition_key{};  ///< Unset: the IPoIB interface's, or the port's first.
    std::optional<unsigned> service_level{};       ///< 0 to 15. Unset: 0.
    std::optional<unsigned> traffic_class{};       ///< 0 to 255; on RoCE v2, DSCP times four. Unset: 0.
    std::optional<std::uint32_t> flow_label{};     ///< 20 bits. Unset: 0.
    std::optional<unsigned> hop_limit{};           ///< 1 to 255. Unset: 64.
    /// The sequence number of the first packet sent: 24 bits. Unset: random.
    std::optional<std::uint32_t> first_sequence{};

    /// Called from the worker's loop for each event of a device that the worker has used, even if it is
    /// about another worker's queue. What it throws goes to Options::on_unhandled_exception.
    std::function<void(const verbs::Event&)> on_event{};

    // The rest is for the transport alone.

    /// Leases that no window can serve share one key for all of their memory's allocation, instead of costing
    /// a registration each. A borrower that does not answer a recall then loses its connection.
    bool shared_keys = false;
    /// Lets the bus reorder the bytes of this end's own reads and writes, and of leases for reading. Memory
    /// that is also lent for writing is then registered twice.
    bool relaxed_ordering = false;
    /// Large reads and writes are spread over this many: 1 to 8. The smaller of the two ends' counts applies.
    unsigned queue_pairs = 1;
    /// How much of a connection's reads and writes is posted at a time: 64 KiB to 1 GiB. Unset: what the port
    /// carries in 200 µs, and at least 2 MiB.
    std::optional<std::size_t> bytes_in_flight{};
    /// Connections that share a completion queue share up to this many receives: 0 to 4096. With 0, or on a
    /// device without shared receive queues, each has `receive_queue_depth` of its own.
    std::size_t shared_receives = 256;
    /// The rails, such as {"mlx5_0", "mlx5_1:2"}: up to 32 devices, each with its first active port or the
    /// one after the colon. {"all"} means every active port. If both ends name some, a connection spreads its
    /// work over them and lasts until the last has failed. They take the place of `device` and `port`.
    std::vector<std::string> devices{};
    /// A rail is given up once it has been silent for this long while another answers: 1 ms to 60 s. Unset:
    /// 25 ms, or 250 ms on Soft-RoCE.
    std::optional<Duration> rail_timeout{};
};

}  // namespace belay
