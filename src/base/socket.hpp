#pragma once

#include <belay/detail/export.hpp>

#include "base/descriptor.hpp"

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace belay::detail {

/// An IPv4 or IPv6 address and port.
class BELAY_API SocketAddress {
public:
    using Ip = std::array<std::uint8_t, 16>;

    SocketAddress() = default;
    SocketAddress(const sockaddr* address, socklen_t size) noexcept;
    /// These two give an IPv4 address for an IPv4 connection, even if its socket is of IPv6.
    static SocketAddress local_of(const Descriptor& socket) noexcept;
    static SocketAddress peer_of(const Descriptor& socket) noexcept;

    const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const noexcept { return size_; }
    int family() const noexcept { return storage_.ss_family; }

    /// Returns an IPv6 or IPv4-mapped address, which is the form of a RoCE GID.
    Ip ip() const noexcept;
    bool is_wildcard() const noexcept;
    bool is_loopback() const noexcept;
    /// Whether it is an IPv6 address that means nothing without its interface.
    bool is_link_local() const noexcept;
    std::uint16_t port() const noexcept;
    SocketAddress with_port(std::uint16_t port) const noexcept;
    std::string host() const;
    /// Returns "HOST:PORT", with brackets round an IPv6 host.
    std::string to_string() const;

private:
    SocketAddress unmapped() const noexcept;

    sockaddr_storage storage_{};
    socklen_t size_ = sizeof storage_;
};

/// Never blocks, and returns nothing unless `host` is a numeric address.
std::vector<SocketAddress> resolve_numeric(const std::string& host, std::uint16_t port);
/// May block, and throws if it finds no address. It gives each address once.
std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port);

/// Returns the address that a connection to `peer` would leave by, if there is a route. It sends nothing.
std::optional<SocketAddress> local_address_towards(const SocketAddress& peer);

/// Returns a non-blocking socket, or an empty Descriptor with errno set.
Descriptor accept_from(const Descriptor& listener);

void set_socket_option(const Descriptor& socket, int level, int name, int value) noexcept;

}  // namespace belay::detail
