#include "base/interfaces.hpp"

#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <fstream>
#include <memory>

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

}  // namespace

std::string interface_with(const SocketAddress& local) {
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) return {};
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
    const SocketAddress::Ip ip = local.ip();
    // The loopback interface has all of 127.0.0.0/8, and lists just one address.
    const bool loopback = local.host().starts_with("127.") || local.host().starts_with("::ffff:127.");
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
        const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6) continue;
        const SocketAddress address(entry->ifa_addr,
                                    family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
        const std::string name = entry->ifa_name;
        if (address.ip() == ip || (loopback && (entry->ifa_flags & IFF_LOOPBACK) != 0))
            return name.substr(0, name.find(':'));
    }
    return {};
}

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

std::string fabric_only_provider(const path& sysfs) {
    for (const path& device : entries_of(sysfs / "class/infiniband")) {
        std::error_code absent;
        if (std::filesystem::read_symlink(device / "device/driver", absent).filename() == "efa") return "efa";
    }
    return entries_of(sysfs / "class/cxi").empty() ? "" : "cxi";
}

}  // namespace belay::detail
