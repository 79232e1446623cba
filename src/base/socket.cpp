#include "base/socket.hpp"

#include "base/failure.hpp"

#include <linux/tcp.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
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

int look_up(const std::string& host, std::uint16_t port, int flags, std::vector<SocketAddress>& addresses) {
    addrinfo hints{};
    hints.ai_flags = flags | AI_NUMERICSERV;
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* first = nullptr;
    if (const int status = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first))
        return status;
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
    }
    return 0;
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
    std::vector<SocketAddress> addresses;
    look_up(host, port, AI_NUMERICHOST, addresses);
    return addresses;
}

std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port) {
    std::vector<SocketAddress> addresses;
    if (const int status = look_up(host, port, 0, addresses)) {
        failure(Errc::invalid_argument, "cannot resolve the host \"{}\": {}", host, gai_strerror(status))
            .raise();
    }
    return addresses;
}

void set_socket_option(const Descriptor& socket, int level, int name, int value) noexcept {
    setsockopt(socket.get(), level, name, &value, sizeof value);
}

Descriptor make_tcp_socket(int family) {
    Descriptor socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket) system_failure(Errc::unsupported, "cannot make a socket").raise();
    set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
}

Descriptor listen_at(const std::vector<SocketAddress>& addresses, bool share_port) {
    int number = 0;
    for (const SocketAddress& address : addresses) {
        Descriptor socket = make_tcp_socket(address.family());
        set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
        if (share_port) set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
        if (bind(socket.get(), address.get(), address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0) {
            return socket;
        }
        number = errno;
        if (number != EADDRNOTAVAIL) break;
    }
    system_failure(Errc::refused, "cannot listen on " + addresses.front().to_string(), number).raise();
}

Descriptor accept_from(const Descriptor& listener) {
    return Descriptor(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

}  // namespace belay::detail
