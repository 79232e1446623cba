#pragma once

#include "base/socket.hpp"
#include "drivers/verbs/device.hpp"

#include <optional>

namespace belay::detail::verbs {

std::string gid_text(const ibv_gid& gid);

/// Where a connection leaves this host.
struct Route {
    std::shared_ptr<Device> device;
    ibv_port_attr port{};
    ibv_gid_entry gid{};
    std::optional<std::uint16_t> partition_key{};  ///< That of the IPoIB interface, if it was found by one.

    /// It is the same for ports in one IP subnet, or with one InfiniBand subnet prefix.
    std::uint64_t subnet() const;
    /// Whether `local` is this port's address.
    bool has(const SocketAddress& local) const;
    /// Returns text such as "rxe0 port 1, GID 1 (::ffff:192.0.2.1, RoCE v2)".
    std::string describe() const;
};

bool has_active_port(const std::shared_ptr<Device>& device);

/// The active port and GID that have the address `local`, within the device and port that `options` name.
/// Failing a match, a named device's best GID serves. Throws `unsupported`, with the reason.
Route find_route(const std::vector<std::shared_ptr<Device>>& devices, const SocketAddress& local,
                 const VerbsOptions& options);

}  // namespace belay::detail::verbs
