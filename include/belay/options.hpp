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

/// Where the pool gets pages of 2 MiB, which a device pins and translates faster than small ones.
enum class HugePages {
    transparent,       ///< It asks the kernel for them in large slabs, and takes what it is given.
    reserved_if_free,  ///< It takes those reserved for hugetlbfs, and otherwise does as `transparent`.
    reserved,          ///< It takes those reserved for hugetlbfs, or fails with `out_of_memory`.
};

/// Settings of the `shm` transport.
struct ShmOptions {
    /// The listening end sets the size of each direction's ring: a power of two from 64 KiB to 64 MiB.
    std::size_t ring_size = std::size_t{256} << 10;
    /// Whether adopted memory is copied directly, by `process_vm_writev`, where the system allows it.
    bool cross_memory = true;
};

/// Settings of the `tcp` transport.
struct TcpOptions {
    /// Long transfers go in pieces of this size, with other traffic in between: 4 KiB to 16 MiB.
    std::size_t piece_size = std::size_t{1} << 20;
};

/// Settings of the `ucx` transport, and of ucx::open.
struct UcxOptions {
    /// Devices as in UCX_NET_DEVICES, such as "mlx5_0:1". Empty means the one with the handshake's address.
    std::string devices{};
    /// UCX's own settings, such as {"TLS", "dc"}. They take precedence over the environment's.
    std::map<std::string, std::string> settings{};
};

/// Settings of the `ofi` transport, which is libfabric.
struct OfiOptions {
    /// A provider such as "efa" or "verbs;ofi_rxm". Empty means the best for the handshake's address.
    std::string provider{};
    /// The provider's name for a device. Empty means the one with the handshake's address, or the first.
    std::string domain{};
    /// libfabric's own settings, such as {"FI_UNIVERSE_SIZE", "16"}. They are put in the environment, which
    /// libfabric reads once, so they count only before the process first uses it.
    std::map<std::string, std::string> settings{};
};

/// A worker's settings. Its constructor throws `invalid_argument` for one that is out of range.
struct Options {
    /// How run() waits when there is nothing to do.
    Polling polling = Polling::adaptive;
    /// Peers must prove that they hold the same secret. Data is not encrypted.
    std::string secret{};
    /// The path of leases that say Path::automatic. With Path::checked, peers get no direct access at all.
    Path path = Path::automatic;
    /// A larger message is `too_large`, in either direction. The smaller of the two ends' limits counts.
    std::size_t max_message_size = std::size_t{1} << 30;
    /// The most bytes of unread input and requested regions that one peer can make us hold.
    std::size_t peer_memory_limit = std::size_t{1} << 30;
    /// The most that all peers together can make us hold.
    std::size_t total_peer_memory_limit = std::size_t{4} << 30;
    /// An unreachable host becomes `peer_lost` within this. So does a stopped process behind a relay.
    Duration peer_timeout = std::chrono::seconds(10);
    /// How long a peer has to answer a recall before a fence that may cost the connection.
    Duration revoke_grace = std::chrono::seconds(1);
    /// How long ~Worker waits for closes to finish.
    Duration linger = std::chrono::seconds(1);

    /// A sender waits once this many bytes of its messages are unread.
    std::size_t message_window = std::size_t{4} << 20;
    /// Beyond this many unfinished operations on a connection, another is `queue_full`.
    std::size_t max_queued_operations = std::size_t{1} << 17;
    /// Beyond this many copied bytes waiting on a connection, a send is `queue_full`.
    std::size_t max_queued_bytes = std::size_t{1} << 30;
    /// Further connections, in or out, are `refused`. One that has ended counts until it is accepted.
    std::size_t max_connections = 16384;
    /// A listener runs this many handshakes at once. Further clients wait, and silent ones make way.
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

    /// A peer that owes an answer, and whose worker is silent for this long, is `peer_lost`. By default a
    /// stalled peer never is.
    Duration stall_timeout = Duration::max();
    /// A peer's Connection::request_region may ask for no access beyond this.
    Access max_requested_access = Access::all;
    /// Reserved pages are taken and zeroed as soon as the pool grows, and not when they are first touched.
    HugePages huge_pages = HugePages::transparent;
};

}  // namespace belay
