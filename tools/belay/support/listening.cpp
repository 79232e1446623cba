#include "support/listening.hpp"

#include "support/console.hpp"

#include <fmt/core.h>

#include <arpa/inet.h>

namespace belay::cli {
namespace {

/// `address` is a listener's own, so its host is the numeric one that was bound, however it was named.
bool is_loopback(std::string address) {
    if (const std::size_t scheme = address.find("://"); scheme != std::string::npos)
        address.erase(0, scheme + 3);
    const std::string host = address.substr(0, address.rfind(':'));
    const std::string ipv6 = host.starts_with('[') ? host.substr(1, host.size() - 2) : "::ffff:" + host;
    in6_addr ip{};
    if (::inet_pton(AF_INET6, ipv6.c_str(), &ip) != 1) return false;  // it has a scope, and so is link-local
    return IN6_IS_ADDR_LOOPBACK(&ip) || (IN6_IS_ADDR_V4MAPPED(&ip) && ip.s6_addr[12] == IN_LOOPBACKNET);
}

}  // namespace

void announce(const Listener& listener, const std::string& secret) {
    const std::string address = listener.address();
    if (secret.empty() && !is_loopback(address)) {
        print_warning(fmt::format(
            "anyone who can reach {} may connect; set BELAY_SECRET or use --secret-file", address));
    }
    print_status(fmt::format("{}{}", listening_prefix, address));
}

}  // namespace belay::cli
