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

std::string to_string(const Gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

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
    std::vector<ibv_port_attr> ports(device->attributes().phys_port_cnt + 1U);
    std::size_t table_size = 0;
    for (std::size_t number = 1; number < ports.size(); ++number) {
        if (ibv_query_port(device->context(), static_cast<std::uint8_t>(number), &ports[number]) != 0) return;
        table_size += static_cast<std::size_t>(ports[number].gid_tbl_len);
    }
    std::vector<ibv_gid_entry> gids(table_size);
    gids.resize(static_cast<std::size_t>(
        std::max<ssize_t>(0, ibv_query_gid_table(device->context(), gids.data(), gids.size(), 0))));
    for (const ibv_gid_entry& gid : gids) {
        if (ports.at(gid.port_num).state == IBV_PORT_ACTIVE)
            routes.push_back({device, ports[gid.port_num], gid});
    }
}

}  // namespace

std::string Route::describe() const {
    const char* type = gid.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET) type = "InfiniBand";
    return fmt::format("{} port {}, GID {} ({}, {})", device->name(), gid.port_num, gid.gid_index,
                       to_string(gid_of(*this)), type);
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
