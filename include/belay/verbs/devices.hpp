#pragma once

#include <belay/access.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace belay::verbs {

/// A port's global address. On RoCE it is an IPv6 address, or an IPv4 address mapped into one.
using Gid = std::array<std::uint8_t, 16>;

/// The packets that a GID sends and takes. Both ends of a connection need the same.
enum class GidType { infiniband, roce_v1, roce_v2 };
/// What a port is plugged into. RDMA over Ethernet is RoCE.
enum class LinkLayer { infiniband, ethernet };
/// Only an `active` port carries data. An InfiniBand one stays `initializing` until a subnet manager has
/// configured it.
enum class PortState { down, initializing, armed, active };
/// What a device's atomics are atomic against.
enum class Atomics {
    none,    ///< It has no atomics.
    device,  ///< Its own, on any connection.
    global,  ///< Those of the processor and of other devices too.
};

/// For people to read, such as "RoCE v2".
BELAY_API std::string_view to_string(GidType type) noexcept;
/// "InfiniBand" or "Ethernet".
BELAY_API std::string_view to_string(LinkLayer layer) noexcept;
/// The enumerator's name.
BELAY_API std::string_view to_string(PortState state) noexcept;
/// The enumerator's name.
BELAY_API std::string_view to_string(Atomics atomics) noexcept;

/// One entry of a port's table of GIDs.
struct GidInfo {
    unsigned index = 0;                  ///< For VerbsOptions::gid_index.
    GidType type = GidType::infiniband;  ///< An address may have an entry for each version of RoCE.
    Gid gid{};                           ///< In network byte order.
    std::string address{};               ///< The same as text, such as "fe80::1" or "::ffff:192.0.2.1".
    std::string net_device{};            ///< Such as "eth0". Empty on InfiniBand.
};

/// One port of a device.
struct PortInfo {
    unsigned number = 0;                           ///< For VerbsOptions::port, counted from 1.
    PortState state = PortState::down;             ///< When it was listed.
    LinkLayer link_layer = LinkLayer::infiniband;  ///< The ports of one device may differ.
    std::size_t active_mtu = 0;                    ///< In bytes: the most that VerbsOptions::mtu may ask for.
    std::size_t max_mtu = 0;           ///< In bytes: the most that the port can be configured for.
    std::size_t max_message_size = 0;  ///< In bytes, for one send, write or read of a raw connection.
    double gigabits_per_second = 0;    ///< The link's nominal rate, or zero if it is unknown.
    std::uint16_t lid = 0;             ///< Zero on Ethernet.
    std::vector<GidInfo> gids{};       ///< Those in use.
    std::vector<std::uint16_t> partition_keys{};  ///< Those in use, for VerbsOptions::partition_key.
};

/// One RDMA device.
struct DeviceInfo {
    std::string name{};  ///< For VerbsOptions::device.
    /// Why the `verbs` transport cannot use it now, and what to do. Empty if it can.
    /// If the device cannot even be opened, only its name and GUID are filled in besides.
    std::string problem{};
    std::uint64_t guid = 0;           ///< The node's, in this machine's byte order.
    std::string firmware{};           ///< Its version, in the vendor's format.
    std::uint32_t vendor_id = 0;      ///< As the driver reports it: an IEEE or a PCI number.
    std::uint32_t part_id = 0;        ///< The vendor's number for the model.
    bool memory_windows = false;      ///< Whether one of type 2 could be made, as leases want.
    Atomics atomics = Atomics::none;  ///< Whether it has any, and how far they hold.

    // The most that VerbsOptions may ask for.

    std::size_t max_queue_depth = 0;             ///< For `send_queue_depth` and `receive_queue_depth`.
    std::size_t max_completion_queue_depth = 0;  ///< For `completion_queue_depth`.
    std::size_t max_scatter_entries = 0;         ///< For `scatter_entries`.
    std::size_t max_outstanding_reads = 0;       ///< For `outstanding_reads`.

    std::size_t max_queue_pairs = 0;  ///< For all processes together. A connection takes one.
    std::vector<PortInfo> ports{};    ///< In the order of their numbers.
    /// That of an ordinary native lease: with the default options or, from diagnose(), with those given.
    Fence fence = Fence::registration;
};

/// This machine's RDMA devices as they are now; empty if it has none. Any thread may call it.
/// Errors: unsupported, with the remedy, if libibverbs or Belay's `verbs` module is missing.
BELAY_API std::vector<DeviceInfo> devices();

}  // namespace belay::verbs
