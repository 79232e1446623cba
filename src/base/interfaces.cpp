#include "base/interfaces.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <memory>
#include <sstream>

namespace belay::detail {

namespace {

using std::filesystem::path;

std::vector<path> entries_of(const path& folder) {
    std::error_code absent;
    std::vector<path> entries(std::filesystem::directory_iterator(folder, absent), {});
    std::ranges::sort(entries);
    return entries;
}

std::string first_word_of(const path& file) {
    std::string word;
    std::ifstream(file) >> word;
    return word;
}

struct InterfaceAddress {
    std::string interface;
    SocketAddress address, netmask;
    bool running;
};

std::vector<InterfaceAddress> interface_addresses() {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
    std::vector<InterfaceAddress> all;
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6) continue;
        const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        const std::string label = entry->ifa_name;
        all.push_back({label.substr(0, label.find(':')),
                       {entry->ifa_addr, size},
                       {entry->ifa_netmask, size},
                       (entry->ifa_flags & IFF_RUNNING) != 0});
    }
    return all;
}

// The kernel lists routes to one destination in the order of their metrics.
std::string interface_of_default_route() {
    std::ifstream routes("/proc/thread-self/net/route");
    for (std::string line; std::getline(routes, line);) {
        std::string interface, destination;
        std::istringstream(line) >> interface >> destination;
        if (destination == "00000000") return interface;
    }
    return {};
}

}  // namespace

std::string interface_with(const SocketAddress& local) {
    for (const InterfaceAddress& entry : interface_addresses()) {
        // The loopback interface has all of 127.0.0.0/8, and lists just one address.
        if (entry.address.ip() == local.ip() || (local.is_loopback() && entry.address.is_loopback()))
            return entry.interface;
    }
    return {};
}

std::optional<SocketAddress::Ip> subnet_of(const SocketAddress::Ip& ip) {
    for (const InterfaceAddress& entry : interface_addresses()) {
        if (entry.address.ip() != ip) continue;
        SocketAddress::Ip subnet{};
        std::ranges::transform(ip, entry.netmask.ip(), subnet.begin(), std::bit_and<std::uint8_t>());
        return subnet;
    }
    return std::nullopt;
}

std::vector<SocketAddress> addresses_behind(const SocketAddress& wildcard, bool takes_ipv4) {
    const std::string usual = interface_of_default_route();
    std::multimap<std::array<bool, 3>, SocketAddress> by_drawbacks;
    for (const auto& [interface, address, netmask, running] : interface_addresses()) {
        const bool taken = address.family() == AF_INET ? takes_ipv4 : wildcard.family() == AF_INET6;
        if (!taken || address.is_loopback() || address.is_link_local()) continue;
        by_drawbacks.emplace(std::array{!running, interface != usual, address.family() != wildcard.family()},
                             address);
    }
    std::vector<SocketAddress> addresses;
    addresses.reserve(by_drawbacks.size());
    for (const auto& entry : by_drawbacks) addresses.push_back(entry.second.with_port(wildcard.port()));
    return addresses;
}

std::vector<SocketAddress> rdma_addresses() {
    std::vector<SocketAddress> addresses;
    for (const InterfaceAddress& entry : interface_addresses()) {
        if (entry.running && !entry.address.is_link_local() && !rdma_port_of(entry.interface).empty())
            addresses.push_back(entry.address);
    }
    return addresses;
}

bool has_rdma_device(const path& sysfs) { return !entries_of(sysfs / "class/infiniband").empty(); }

std::string rdma_port_of(const std::string& interface, const path& sysfs) {
    if (interface.empty()) return {};
    for (const path& device : entries_of(sysfs / "class/infiniband")) {
        for (const path& port : entries_of(device / "ports")) {
            for (const path& gid : entries_of(port / "gid_attrs/ndevs")) {
                if (first_word_of(gid) == interface)
                    return fmt::format("{}:{}", device.filename().native(), port.filename().native());
            }
        }
    }
    const path net = sysfs / "class/net" / interface;
    constexpr std::string_view infiniband_link = "32";
    const std::vector<path> devices = entries_of(net / "device/infiniband");
    if (devices.empty() || first_word_of(net / "type") != infiniband_link) return {};
    int port_from_zero = 0;
    std::ifstream(net / "dev_port") >> port_from_zero;
    return fmt::format("{}:{}", devices.front().filename().native(), port_from_zero + 1);
}

std::optional<unsigned> gid_index_of(const SocketAddress& local, const std::string& rdma_port,
                                     const path& sysfs) {
    const std::size_t colon = rdma_port.rfind(':');
    const path port =
        sysfs / "class/infiniband" / rdma_port.substr(0, colon) / "ports" / rdma_port.substr(colon + 1);
    std::optional<unsigned> found;
    for (const path& entry : entries_of(port / "gids")) {
        SocketAddress::Ip gid{};
        if (inet_pton(AF_INET6, first_word_of(entry).c_str(), gid.data()) != 1 || gid != local.ip()) continue;
        found = static_cast<unsigned>(std::stoul(entry.filename()));
        if (first_word_of(port / "gid_attrs/types" / entry.filename()) == "RoCE") break;  // v1 is "IB/RoCE".
    }
    return found;
}

std::string fabric_only_provider(const path& sysfs) {
    for (const path& device : entries_of(sysfs / "class/infiniband")) {
        std::error_code absent;
        if (std::filesystem::read_symlink(device / "device/driver", absent).filename() == "efa") return "efa";
    }
    return entries_of(sysfs / "class/cxi").empty() ? "" : "cxi";
}

}  // namespace belay::detail
