#include "drivers/verbs/route.hpp"

#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "drivers/verbs/settings.hpp"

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

// The subnet manager may put each interface of a port in a partition of its own.
std::optional<std::uint16_t> ipoib_partition(const SocketAddress& local) {
    std::ifstream file("/sys/class/net/" + interface_with(local) + "/pkey");
    std::uint16_t key = 0;
    return file >> std::hex >> key ? std::optional(key) : std::nullopt;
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

std::vector<Route> active_routes(const std::vector<std::shared_ptr<Device>>& devices,
                                 const VerbsOptions& options) {
    std::vector<Route> routes;
    for (const std::shared_ptr<Device>& device : devices) {
        if (options.device.empty() || device->name() == options.device) add_routes(device, routes);
    }
    if (routes.empty()) {
        raise(Errc::unsupported, "no RDMA device{}{} has an active port",
              options.device.empty() ? "" : " named ", options.device);
    }
    if (!options.port) return routes;
    const std::shared_ptr<Device> device = routes.front().device;
    std::erase_if(routes, [&](const Route& route) { return route.gid.port_num != options.port; });
    if (!routes.empty()) return routes;
    const unsigned ports = device->attributes().phys_port_cnt;
    refuse_option("port", *options.port,
                  *options.port > ports ? fmt::format("{} has only {}", device->name(), ports)
                                        : fmt::format("that port of {} is not active", device->name()));
}

const Route& with_gid_index(const std::vector<Route>& routes, const Route& chosen, unsigned index) {
    std::string known;
    for (const Route& route : routes) {
        if (route.device != chosen.device || route.gid.port_num != chosen.gid.port_num) continue;
        if (route.gid.gid_index == index) return route;
        known +=
            fmt::format("{} {} ({})", known.empty() ? "" : ",", route.gid.gid_index, gid_text(route.gid.gid));
    }
    refuse_option("gid_index", index,
                  fmt::format("{} port {} has only{}", chosen.device->name(), chosen.gid.port_num, known));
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

std::uint64_t Route::subnet() const {
    if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return gid.gid.global.subnet_prefix;
    const auto halves = std::bit_cast<std::array<std::uint64_t, 2>>(subnet_of(gid_of(*this)).value_or(Gid{}));
    return halves[0] ^ halves[1];
}

bool Route::has(const SocketAddress& local) const {
    return gid_of(*this) == (port.link_layer == IBV_LINK_LAYER_ETHERNET ? local.ip() : ipoib_gid(local));
}

bool has_active_port(const std::shared_ptr<Device>& device) {
    std::vector<Route> routes;
    add_routes(device, routes);
    return !routes.empty();
}

Route find_route(const std::vector<std::shared_ptr<Device>>& devices, const SocketAddress& local,
                 const VerbsOptions& options) {
    const std::vector<Route> routes = active_routes(devices, options);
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
    if (matches(best) || !options.device.empty() || local.is_wildcard()) {
        Route route = options.gid_index ? with_gid_index(routes, best, *options.gid_index) : best;
        if (ipoib && matches(best)) route.partition_key = ipoib_partition(local);
        return route;
    }
    raise(Errc::unsupported,
          "no RDMA device has the address {}; use one that does, as of {}, or set "
          "Options::verbs.device",
          local.host(), best.describe());
}

}  // namespace belay::detail::verbs
