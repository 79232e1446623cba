#pragma once

#include <belay/detail/export.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace belay::verbs {

/// A port's global address. On RoCE it is an IPv6 address, or an IPv4 address mapped into one.
using Gid = std::array<std::uint8_t, 16>;

enum class GidType { infiniband, roce_v1, roce_v2 };
enum class LinkLayer { infiniband, ethernet };
/// An InfiniBand port stays `initializing` until a subnet manager has configured it.
enum class PortState { down, initializing, armed, active };
/// What a device's atomics are atomic against.
enum class Atomics { none, device, global /* the processor and other devices too */ };

BELAY_API std::string_view to_string(GidType type) noexcept;
BELAY_API std::string_view to_string(LinkLayer layer) noexcept;
BELAY_API std::string_view to_string(PortState state) noexcept;
BELAY_API std::string_view to_string(Atomics atomics) noexcept;

struct GidInfo {
    unsigned index = 0;
    GidType type = GidType::infiniband;
    Gid gid{};
    std::string address{};     ///< The same as text, such as "fe80::1" or "::ffff:192.0.2.1".
    std::string net_device{};  ///< Such as "eth0". Empty on InfiniBand.
};

struct PortInfo {
    unsigned number = 0;
    PortState state = PortState::down;
    LinkLayer link_layer = LinkLayer::infiniband;
    std::size_t active_mtu = 0;  ///< In bytes.
    std::size_t max_mtu = 0;
    std::size_t max_message_size = 0;
    double gigabits_per_second = 0;  ///< The link's nominal rate, or zero if it is unknown.
    std::uint16_t lid = 0;           ///< Zero on Ethernet.
    std::vector<GidInfo> gids{};
    std::vector<std::uint16_t> partition_keys{};
};

struct DeviceInfo {
    std::string name{};
    /// Why the `verbs` transport cannot use it now, and what to do. Empty if it can.
    /// If the device cannot even be opened, only its name and GUID are filled in besides.
    std::string problem{};
    std::uint64_t guid = 0;
    std::string firmware{};
    std::uint32_t vendor_id = 0;
    std::uint32_t part_id = 0;
    bool memory_windows = false;  ///< Of type 2, which spare each lease a registration.
    Atomics atomics = Atomics::none;

    // The most that VerbsOptions may ask for.
    std::size_t max_queue_depth = 0;
    std::size_t max_completion_queue_depth = 0;
    std::size_t max_scatter_entries = 0;
    std::size_t max_outstanding_reads = 0;

    std::size_t max_queue_pairs = 0;
    std::vector<PortInfo> ports{};
};

/// This machine's RDMA devices as they are now; empty if it has none. Any thread may call it.
/// Errors: unsupported, with the remedy, if libibverbs or Belay's `verbs` module is missing.
BELAY_API std::vector<DeviceInfo> devices();

}  // namespace belay::verbs
