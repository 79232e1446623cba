#include "base/socket.hpp"

#include "base/failure.hpp"

#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

namespace belay::detail {

namespace {

template <class Family>
Family as(const SocketAddress& address) noexcept {
    Family specific{};
    std::memcpy(&specific, address.get(), sizeof specific);
    return specific;
}

std::vector<SocketAddress> look_up(const std::string& host, std::uint16_t port, int flags) {
    addrinfo hints{};
    hints.ai_flags = flags | AI_NUMERICSERV;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
        if (flags == AI_NUMERICHOST) return {};
        raise(Errc::invalid_argument, "cannot resolve the host \"{}\": {}", host, gai_strerror(status));
    }
    std::vector<SocketAddress> addresses;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        const SocketAddress address(entry->ai_addr, entry->ai_addrlen);
        if (std::ranges::count(addresses, address.ip(), &SocketAddress::ip) == 0)
            addresses.push_back(address);
    }
    return addresses;
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr* address, socklen_t size) noexcept : size_(size) {
    std::memcpy(&storage_, address, size);
}

SocketAddress SocketAddress::local_of(const Descriptor& socket) noexcept {
    SocketAddress address;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
    return address.unmapped();
}

SocketAddress SocketAddress::peer_of(const Descriptor& socket) noexcept {
    SocketAddress address;
    getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
    return address.unmapped();
}

SocketAddress::Ip SocketAddress::ip() const noexcept {
    if (family() == AF_INET6) return std::bit_cast<Ip>(as<sockaddr_in6>(*this).sin6_addr);
    Ip mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    const in_addr address = as<sockaddr_in>(*this).sin_addr;
    std::memcpy(&mapped[mapped.size() - sizeof address], &address, sizeof address);
    return mapped;
}

bool SocketAddress::is_wildcard() const noexcept {
    return family() == AF_INET6 ? ip() == Ip{} : as<sockaddr_in>(*this).sin_addr.s_addr == INADDR_ANY;
}

bool SocketAddress::is_loopback() const noexcept {
    const auto address = std::bit_cast<in6_addr>(ip());
    return IN6_IS_ADDR_LOOPBACK(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && ip()[12] == IN_LOOPBACKNET);
}

bool SocketAddress::is_link_local() const noexcept {
    const auto address = std::bit_cast<in6_addr>(ip());
    return IN6_IS_ADDR_LINKLOCAL(&address);
}

SocketAddress SocketAddress::unmapped() const noexcept {
    const auto address = std::bit_cast<in6_addr>(ip());
    if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address)) return *this;
    const sockaddr_in plain{AF_INET, htons(port()), {address.s6_addr32[3]}, {}};
    return {reinterpret_cast<const sockaddr*>(&plain), sizeof plain};
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const noexcept {
    static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
    SocketAddress changed = *this;
    const in_port_t field = htons(port);
    std::memcpy(reinterpret_cast<std::byte*>(&changed.storage_) + offsetof(sockaddr_in, sin_port), &field,
                sizeof field);
    return changed;
}

std::string SocketAddress::host() const {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(get(), size_, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0)
        return "unknown";
    return text.data();
}

std::uint16_t SocketAddress::port() const noexcept {
    return ntohs(family() == AF_INET6 ? as<sockaddr_in6>(*this).sin6_port : as<sockaddr_in>(*this).sin_port);
}

std::string SocketAddress::to_string() const {
    return family() == AF_INET6 ? fmt::format("[{}]:{}", host(), port())
                                : fmt::format("{}:{}", host(), port());
}

std::vector<SocketAddress> resolve_numeric(const std::string& host, std::uint16_t port) {
    return look_up(host, port, AI_NUMERICHOST);
}

std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) {
    return look_up(host, port, 0);
}

std::optional<SocketAddress> local_address_towards(const SocketAddress& peer) {
    const Descriptor socket(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!socket || connect(socket.get(), peer.get(), peer.size()) != 0) return std::nullopt;
    return SocketAddress::local_of(socket);
}

void set_socket_option(const Descriptor& socket, int level, int name, int value) noexcept {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

Descriptor accept_from(const Descriptor& listener) {
    return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

}  // namespace belay::detail
