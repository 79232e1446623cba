#pragma once

#include <belay/access.hpp>
#include <belay/duration.hpp>
#include <belay/verbs/options.hpp>

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <map>
#include <string>

namespace belay {

class Simulation;

/// How Worker::run waits.
enum class Polling {
    adaptive,  ///< Spins for Options::spin_time, then sleeps.
    busy,      ///< Never sleeps.
    blocking,  ///< Never spins.
};

/// Settings of the `shm` transport.
struct ShmOptions {
    /// Of each direction's ring, as the listening end sets it: a power of two from 64 KiB to 64 MiB.
    std::size_t ring_size = std::size_t{256} << 10;
    /// Whether adopted memory is copied directly, by `process_vm_writev`, where the system allows it.
    bool cross_memory = true;
};

/// Settings of the `tcp` transport.
struct TcpOptions {
    /// Long transfers go in pieces of this size, with other traffic in between: 4 KiB to 16 MiB.
    std::size_t piece_size = std::size_t{1} << 20;
};

/// Settings of the `ucx` transport.
struct UcxOptions {
    /// As UCX_NET_DEVICES, such as "mlx5_0:1". If empty, the RDMA port or interface of the handshake's
    /// address.
    std::string devices{};
    /// UCX's own, such as {"TLS", "dc"}. They take precedence over the environment's.
    std::map<std::string, std::string> settings{};
};

/// Settings of the `ofi` transport, which is libfabric.
struct OfiOptions {
    /// Such as "efa" or "verbs;ofi_rxm". If empty, the best for the machine and the handshake's address.
    std::string provider{};
    /// The provider's name for a device. If empty, the one of the handshake's address, or its first.
    std::string domain{};
    /// libfabric's own, such as {"FI_UNIVERSE_SIZE", "16"}. It reads them only from the environment, and only
    /// once: so they are put there, and count only before the process first uses libfabric.
    std::map<std::string, std::string> settings{};
};

/// A worker's settings. Its constructor throws `invalid_argument` for one that is out of range.
struct Options {
    /// How run() waits when there is nothing to do.
    Polling polling = Polling::adaptive;
    /// Peers must prove that they hold the same. Data is not encrypted.
    std::string secret{};
    /// For leases that say Path::automatic. With Path::checked, peers get no direct access at all.
    Path path = Path::automatic;
    /// Of a message, sent or received. The smaller of the two ends' counts, and more is `too_large`.
    std::size_t max_message_size = std::size_t{1} << 30;
    /// What one peer can make us hold: unread input and requested regions.
    std::size_t peer_memory_limit = std::size_t{1} << 30;
    /// The same, for all peers together.
    std::size_t total_peer_memory_limit = std::size_t{4} << 30;
    /// An unreachable host becomes `peer_lost` within this. A peer that is only stalled never does.
    Duration peer_timeout = std::chrono::seconds(10);
    /// How long a peer has to answer a recall before a fence that may cost the connection.
    Duration revoke_grace = std::chrono::seconds(1);
    /// How long ~Worker waits for closes to finish.
    Duration linger = std::chrono::seconds(1);

    /// Unread bytes of messages on a connection, beyond which its sender waits.
    std::size_t message_window = std::size_t{4} << 20;
    /// Unfinished operations on a connection, beyond which is `queue_full`.
    std::size_t max_queued_operations = std::size_t{1} << 17;
    /// The same, for the bytes that were copied for them.
    std::size_t max_queued_bytes = std::size_t{1} << 30;
    /// Beyond this, connections in either direction are `refused`. One that ended counts until it is
    /// accepted.
    std::size_t max_connections = 16384;
    /// Handshakes under way on one listener. Further clients wait.
    std::size_t max_handshakes = 128;
    /// How long a handshake may take, at either end.
    Duration handshake_timeout = std::chrono::seconds(5);
    /// How long Polling::adaptive spins after the last work.
    Duration spin_time = std::chrono::microseconds(100);
    /// How long a slab of the pool stays unused before it goes back to the system.
    Duration pool_idle_time = std::chrono::seconds(10);
    /// Gets the exceptions of tasks that nobody awaits, and of callbacks. Without it they are only counted.
    std::function<void(std::exception_ptr)> on_unhandled_exception{};

    /// If set, the worker lives there instead of on the real network and clock. See <belay/testing.hpp>.
    Simulation* simulation = nullptr;

    /// Each counts only for connections over that transport.
    ShmOptions shm{};
    TcpOptions tcp{};
    VerbsOptions verbs{};
    UcxOptions ucx{};
    OfiOptions ofi{};
};

}  // namespace belay
