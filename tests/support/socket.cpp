#include "support/socket.hpp"

#include "support/checks.hpp"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

namespace belay::test {

namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses resolve(const std::string& host, int port) {
    addrinfo hints{};
    hints.ai_socktype = SOCK_STREAM;
    addrinfo* found = nullptr;
    if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
        give_up("cannot resolve " + host);
    }
    return {found, &::freeaddrinfo};
}

Socket open_socket(int family, int flags) {
    Socket socket(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
    const int on = 1;
    if (socket) ::setsockopt(socket.fd(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return socket;
}

}  // namespace

std::string host_port(const std::string& host, int port) {
    return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" + std::to_string(port);
}

int port_of(const std::string& address) { return std::stoi(address.substr(address.rfind(':') + 1)); }

Socket::~Socket() {
    if (fd_ >= 0) ::close(fd_);
}

Socket Socket::bound(const std::string& host) {
    const Addresses address = resolve(host, 0);
    Socket socket = open_socket(address->ai_family, SOCK_NONBLOCK);
    if (!socket || ::bind(socket.fd_, address->ai_addr, address->ai_addrlen) != 0) return {};
    return socket;
}

Socket Socket::listening(const std::string& host) {
    Socket socket = bound(host);
    if (!socket || ::listen(socket.fd_, 16) != 0) give_up("cannot listen on " + host);
    return socket;
}

Socket Socket::connected(const std::string& host, int port) {
    const Addresses address = resolve(host, port);
    Socket socket = open_socket(address->ai_family, 0);
    if (!socket || ::connect(socket.fd_, address->ai_addr, address->ai_addrlen) != 0) {
        give_up("cannot connect to " + host_port(host, port));
    }
    return socket;
}

int Socket::port() const {
    sockaddr_in6 address{};  // the port is at the same offset in both families
    socklen_t size = sizeof address;
    ::getsockname(fd_, reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin6_port);
}

Socket Socket::accept() const { return Socket(::accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC)); }

std::size_t Socket::send(std::string_view bytes) const {
    const ssize_t sent = ::send(fd_, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    return sent < 0 ? 0 : static_cast<std::size_t>(sent);
}

bool Socket::receive(std::string& bytes) const {
    std::array<char, 64 * kib> block;
    const ssize_t count = ::recv(fd_, block.data(), block.size(), MSG_DONTWAIT);
    if (count > 0) bytes.append(block.data(), static_cast<std::size_t>(count));
    return count > 0 || (count < 0 && errno == EAGAIN);
}

}  // namespace belay::test
