#include "base/socket.hpp"

#include "base/failure.hpp"

#include <netdb.h>
#include <netinet/in.h>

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
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
        addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
    return addresses;
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr* address, socklen_t size) noexcept : size_(size) {
    std::memcpy(&storage_, address, size);
}

SocketAddress SocketAddress::local_of(const Descriptor& socket) noexcept {
    SocketAddress address;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
    return address;
}

SocketAddress SocketAddress::peer_of(const Descriptor& socket) noexcept {
    SocketAddress address;
    getpeername(socket.get(), reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
    return address;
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

bool SocketAddress::is_ipv6() const noexcept {
    const auto address = std::bit_cast<in6_addr>(ip());
    return !IN6_IS_ADDR_V4MAPPED(&address);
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

void set_socket_option(const Descriptor& socket, int level, int name, int value) noexcept {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

Descriptor accept_from(const Descriptor& listener) {
    return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

}  // namespace belay::detail
