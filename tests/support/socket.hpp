#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace belay::test {

/// "HOST:PORT", with brackets around an IPv6 host.
std::string host_port(const std::string& host, int port);
int port_of(const std::string& address);

/// A plain TCP socket, for playing a peer that is not Belay. Only connecting blocks.
class Socket {
public:
    Socket() = default;
    explicit Socket(int fd) : fd_(fd) {}
    Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Socket& operator=(Socket&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Socket();
    explicit operator bool() const { return fd_ >= 0; }

    /// Holds a free port without listening on it. Empty if this machine does not have `host`.
    static Socket bound(const std::string& host);
    static Socket listening(const std::string& host);
    static Socket connected(const std::string& host, int port);

    int fd() const { return fd_; }
    int port() const;
    /// Empty if nobody is waiting.
    Socket accept() const;
    /// Returns how many bytes the socket took.
    std::size_t send(std::string_view bytes) const;
    /// Appends what has arrived. False once the peer has hung up.
    bool receive(std::string& bytes) const;

private:
    int fd_ = -1;
};

}  // namespace belay::test
