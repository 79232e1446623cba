#pragma once

#include <belay/detail/export.hpp>

#include "base/descriptor.hpp"

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace belay::detail {

/// An IPv4 or IPv6 address and port.
class BELAY_API SocketAddress {
public:
    using Ip = std::array<std::uint8_t, 16>;

    SocketAddress() = default;
    SocketAddress(const sockaddr* address, socklen_t size) noexcept;
    static SocketAddress local_of(const Descriptor& socket) noexcept;
    static SocketAddress peer_of(const Descriptor& socket) noexcept;

    const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const noexcept { return size_; }
    int family() const noexcept { return storage_.ss_family; }

    /// As IPv6, with IPv4 mapped into it: the form that a RoCE GID has.
    Ip ip() const noexcept;
    bool is_wildcard() const noexcept;
    /// False for IPv4, also when it is mapped into IPv6.
    bool is_ipv6() const noexcept;
    std::uint16_t port() const noexcept;
    std::string host() const;
    /// "HOST:PORT", with brackets round an IPv6 host.
    std::string to_string() const;

private:
    sockaddr_storage storage_{};
    socklen_t size_ = sizeof storage_;
};

/// Empty unless `host` is a numeric address. It never blocks.
std::vector<SocketAddress> resolve_numeric(const std::string& host, std::uint16_t port);
/// Never empty: it throws instead. It may block.
std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port);

// These sockets do not block, and send without delay.

Descriptor make_tcp_socket(int family);
/// At the first of `addresses` that this machine has.
Descriptor listen_at(const std::vector<SocketAddress>& addresses, bool share_port);
/// Empty, with errno set, if there is none.
Descriptor accept_from(const Descriptor& listener);

void set_socket_option(const Descriptor& socket, int level, int name, int value) noexcept;

}  // namespace belay::detail
