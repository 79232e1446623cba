#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "runtime/background.hpp"
#include "transport/network.hpp"
#include "transport/relay.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <list>

namespace belay::detail {

namespace {

// The port that is free at a name's first address may be taken at another.
constexpr int tries_for_a_common_port = 16;

// Returns an empty Descriptor, with errno set, if the kernel lacks the family.
Descriptor make_tcp_socket(int family) {
    Descriptor socket(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket && errno != EAFNOSUPPORT) system_failure(Errc::unsupported, "cannot make a socket").raise();
    if (socket) set_socket_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    return socket;
}

tcp_info info_of(const Descriptor& socket) noexcept {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

// gVisor counts no clients, and can only tell whether there is one.
std::size_t clients_waiting_at(const Descriptor& listener) noexcept {
    // That is what this field means for a listening socket.
    if (const std::size_t count = info_of(listener).tcpi_unacked; count != 0) return count;
    pollfd request{listener.get(), POLLIN, 0};
    return poll(&request, 1, 0) == 1 && (request.revents & POLLIN) != 0 ? 1 : 0;
}

// Returns an errno.
int listen_at(const SocketAddress& address, PortSharing sharing, std::vector<Descriptor>& sockets) {
    Descriptor socket = make_tcp_socket(address.family());
    if (!socket) return EADDRNOTAVAIL;
    set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    remember_clients(socket);
    if (sharing == PortSharing::with_any) set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    if (bind(socket.get(), address.get(), address.size()) != 0 || listen(socket.get(), SOMAXCONN) != 0)
        return errno;
    if (sharing == PortSharing::with_later) set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
    sockets.push_back(std::move(socket));
    return 0;
}

std::vector<Descriptor> listen_at_all(const std::vector<SocketAddress>& addresses, PortSharing sharing,
                                      int tries = tries_for_a_common_port) {
    std::vector<Descriptor> sockets;
    for (const SocketAddress& wanted : addresses) {
        const SocketAddress address =
            sockets.empty() ? wanted : wanted.with_port(SocketAddress::local_of(sockets.front()).port());
        const int number = listen_at(address, sharing, sockets);
        // A name may also stand for other hosts, and a link-local address that it gives has no interface.
        const bool foreign = number == EADDRNOTAVAIL || (number == EINVAL && address.is_link_local());
        if (number == 0 || (foreign && (!sockets.empty() || &wanted != &addresses.back()))) continue;
        if (number == EADDRINUSE && wanted.port() == 0 && tries > 1)
            return listen_at_all(addresses, sharing, tries - 1);
        system_failure(Errc::refused, "cannot listen on " + address.to_string(), number).raise();
    }
    return sockets;
}

bool takes_ipv4(const Descriptor& socket) noexcept {
    int only_ipv6 = 0;
    socklen_t size = sizeof only_ipv6;
    return getsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only_ipv6, &size) != 0 || only_ipv6 == 0;
}

Operation<void> when_ready(Loop& loop, const Descriptor& socket, std::uint32_t events) {
    struct Readiness final : Outcome<void> {
        using Outcome::Outcome;
        void on_cancel(Errc why) noexcept override {
            watch.stop();
            fail(Error(why));
        }
        Watch watch{[this](std::uint32_t) {
            watch.stop();
            succeed();
        }};
    };
    auto state = make_ref<Readiness>(&loop);
    state->watch.start(loop.reactor(), socket.get(), events);
    return submitted(std::move(state));
}

class TcpStream final : public Stream {
public:
    TcpStream(Loop& loop, Descriptor socket) noexcept
        : Stream(SocketAddress::local_of(socket), SocketAddress::peer_of(socket)),
          loop_(loop),
          socket_(std::move(socket)) {}

    Task<std::size_t> read_some(Bytes bytes) override {
        while (true) {
            const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
            if (size >= 0) co_return static_cast<std::size_t>(size);
            if (errno != EAGAIN) co_return 0;
            co_await when_ready(loop_, socket_, EPOLLIN);
        }
    }

    Task<> write(ConstBytes bytes) override {
        while (!bytes.empty()) {
            const ssize_t size = send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
            if (size >= 0) {
                bytes = bytes.subspan(static_cast<std::size_t>(size));
                continue;
            }
            if (errno != EAGAIN) co_return;
            co_await when_ready(loop_, socket_, EPOLLOUT);
        }
    }

    bool has_input() const noexcept override {
        std::byte first{};
        return recv(socket_.get(), &first, 1, MSG_PEEK) > 0;
    }
    Duration silence() const noexcept override {
        return std::chrono::milliseconds(info_of(socket_).tcpi_last_data_recv);
    }
    const Descriptor* socket() const noexcept override { return &socket_; }
    Descriptor release_socket() noexcept override { return std::move(socket_); }

private:
    Loop& loop_;
    Descriptor socket_;
};

class TcpListeningSocket final : public ListeningSocket {
public:
    TcpListeningSocket(Loop& loop, std::vector<Descriptor> sockets, const std::function<void()>& on_pending)
        : loop_(loop), sockets_(std::move(sockets)) {
        for (const Descriptor& socket : sockets_) {
            watches_.emplace_back([on_pending](std::uint32_t) { on_pending(); })
                .start(loop.reactor(), socket.get(), EPOLLIN);
        }
    }

    SocketAddress local() const override { return SocketAddress::local_of(sockets_.front()); }

    std::vector<SocketAddress> reachable_at() const override {
        std::vector<SocketAddress> addresses;
        if (local().is_wildcard()) addresses = addresses_behind(local(), takes_ipv4(sockets_.front()));
        if (!addresses.empty()) return addresses;
        for (const Descriptor& socket : sockets_) {
            const SocketAddress address = SocketAddress::local_of(socket);
            const auto first_loopback = std::ranges::find_if(addresses, &SocketAddress::is_loopback);
            addresses.insert(address.is_loopback() ? addresses.end() : first_loopback, address);
        }
        return addresses;
    }

    std::size_t backlog() const noexcept override {
        std::size_t count = 0;
        for (const Descriptor& socket : sockets_) count += clients_waiting_at(socket);
        return count;
    }

    std::unique_ptr<Stream> accept() override {
        for (std::size_t tried = 0; tried < sockets_.size(); ++tried) {
            if (Descriptor client = accept_from(sockets_[turn_++ % sockets_.size()]))
                return std::make_unique<TcpStream>(loop_, std::move(client));
        }
        return nullptr;
    }

    void set_paused(bool paused) noexcept override {
        for (Watch& watch : watches_) watch.change(paused ? 0 : std::uint32_t{EPOLLIN});
    }

private:
    Loop& loop_;
    std::vector<Descriptor> sockets_;
    std::list<Watch> watches_;
    std::size_t turn_ = 0;
};

class TcpNetwork final : public Network {
public:
    explicit TcpNetwork(Loop& loop) noexcept : loop_(loop) {}

    Operation<std::vector<SocketAddress>> look_up(const std::string& host, std::uint16_t port) override {
        using Addresses = std::vector<SocketAddress>;
        Addresses numeric = resolve_numeric(host, port);
        if (!numeric.empty()) return succeeded<Addresses>(loop_, std::move(numeric));
        return offload<Addresses>(loop_, [host, port] { return resolve(host, port); });
    }

    Task<std::unique_ptr<Stream>> connect(SocketAddress address) override {
        Descriptor socket = make_tcp_socket(address.family());
        int status = socket && ::connect(socket.get(), address.get(), address.size()) == 0 ? 0 : errno;
        if (status == EINPROGRESS) {
            co_await when_ready(loop_, socket, EPOLLOUT);
            socklen_t size = sizeof status;
            getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &status, &size);
        }
        auto stream = std::make_unique<TcpStream>(loop_, std::move(socket));
        // TCP lets a socket that was given the very port it is aimed at connect to itself.
        if (status == 0 && stream->local().to_string() == stream->peer().to_string()) status = ECONNREFUSED;
        if (status == ECONNREFUSED) nobody_listening(address).raise();
        if (status != 0)
            system_failure(Errc::refused, "cannot connect to " + address.to_string(), status).raise();
        co_return stream;
    }

    std::unique_ptr<ListeningSocket> listen(const std::string& host, std::uint16_t port, PortSharing sharing,
                                            std::function<void()> on_pending) override {
        return std::make_unique<TcpListeningSocket>(loop_, listen_at_all(resolve(host, port), sharing),
                                                    on_pending);
    }

private:
    Loop& loop_;
};

}  // namespace

std::unique_ptr<Network> make_tcp_network(Loop& loop) { return std::make_unique<TcpNetwork>(loop); }

}  // namespace belay::detail
