#include "transport/verbs/route.hpp"

#include "base/failure.hpp"
#include "transport/interfaces.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <optional>
#include <tuple>

namespace belay::detail::verbs {

namespace {

using Gid = SocketAddress::Ip;

Gid gid_of(const Route& route) noexcept { return std::bit_cast<Gid>(route.gid.gid); }

// An InfiniBand GID is no IP address, but the 20-byte hardware address of an IPoIB interface ends with it.
std::optional<Gid> ipoib_gid(const SocketAddress& local) {
    std::ifstream file("/sys/class/net/" + interface_with(local) + "/address");
    std::vector<std::uint8_t> bytes;
    for (unsigned byte = 0; file >> std::hex >> byte; file.ignore())
        bytes.push_back(static_cast<std::uint8_t>(byte));
    Gid gid{};
    if (bytes.size() != 20) return std::nullopt;
    std::copy(bytes.end() - gid.size(), bytes.end(), gid.begin());
    return gid;
}

void add_routes(const std::shared_ptr<Device>& device, std::vector<Route>& routes) {
    try {
        for (const ibv_gid_entry& gid : device->gids()) {
            const ibv_port_attr port = device->query_port(gid.port_num);
            if (port.state == IBV_PORT_ACTIVE) routes.push_back({device, port, gid});
        }
    } catch (const Exception&) {  // A device that has failed must not hide the others.
    }
}

}  // namespace

std::string gid_text(const ibv_gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.raw, text.data(), text.size());
}

std::string Route::describe() const {
    const char* type = gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET) type = "InfiniBand";
    return fmt::format("{} port {}, GID {} ({}, {})", device->name(), gid.port_num, gid.gid_index,
                       gid_text(gid.gid), type);
}

Route find_route(const std::vector<std::shared_ptr<Device>>& devices, const SocketAddress& local,
                 const std::string& device_name) {
    std::vector<Route> routes;
    for (const std::shared_ptr<Device>& device : devices) {
        if (device_name.empty() || device->name() == device_name) add_routes(device, routes);
    }
    if (routes.empty()) {
        failure(Errc::unsupported, "no RDMA device{}{} has an active port",
                device_name.empty() ? "" : " named ", device_name)
            .raise();
    }

    const auto is_infiniband = [](const Route& route) {
        return route.port.link_layer != IBV_LINK_LAYER_ETHERNET;
    };
    const std::optional<Gid> ipoib =
        std::ranges::any_of(routes, is_infiniband) ? ipoib_gid(local) : std::nullopt;
    const auto matches = [&](const Route& route) { return gid_of(route) == ipoib.value_or(local.ip()); };
    const Route& best = *std::ranges::max_element(routes, {}, [&](const Route& route) {
        const bool link_local = gid_of(route)[0] == 0xfe && gid_of(route)[1] == 0x80;
        return std::tuple(matches(route), !link_local, route.gid.gid_type == IBV_GID_TYPE_ROCE_V2);
    });
    if (matches(best) || !device_name.empty() || local.is_wildcard()) return best;
    failure(Errc::unsupported,
            "no RDMA device has the address {}; use one that does, as of {}, or set "
            "Options::verbs.device",
            local.host(), best.describe())
        .raise();
}

}  // namespace belay::detail::verbs
