#include "base/failure.hpp"
#include "runtime/background.hpp"
#include "transport/network.hpp"
#include "transport/relay.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

namespace belay::detail {

namespace {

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
        remember_clients(socket);
        if (share_port) set_socket_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
        if (bind(socket.get(), address.get(), address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0)
            return socket;
        number = errno;
        if (number != EADDRNOTAVAIL) break;
    }
    system_failure(Errc::refused, "cannot listen on " + addresses.front().to_string(), number).raise();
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

    const Descriptor* socket() const noexcept override { return &socket_; }
    Descriptor release_socket() noexcept override { return std::move(socket_); }

private:
    Loop& loop_;
    Descriptor socket_;
};

class TcpListeningSocket final : public ListeningSocket {
public:
    TcpListeningSocket(Loop& loop, Descriptor socket, std::function<void()> on_pending)
        : loop_(loop),
          socket_(std::move(socket)),
          watch_([on_pending = std::move(on_pending)](std::uint32_t) { on_pending(); }) {
        watch_.start(loop.reactor(), socket_.get(), EPOLLIN);
    }

    SocketAddress local() const override { return SocketAddress::local_of(socket_); }
    std::unique_ptr<Stream> accept() override {
        Descriptor client = accept_from(socket_);
        return client ? std::make_unique<TcpStream>(loop_, std::move(client)) : nullptr;
    }
    void set_paused(bool paused) noexcept override { watch_.change(paused ? 0 : std::uint32_t{EPOLLIN}); }

private:
    Loop& loop_;
    Descriptor socket_;
    Watch watch_;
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
        int status = ::connect(socket.get(), address.get(), address.size()) == 0 ? 0 : errno;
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

    std::unique_ptr<ListeningSocket> listen(const std::string& host, std::uint16_t port, bool share_port,
                                            std::function<void()> on_pending) override {
        return std::make_unique<TcpListeningSocket>(loop_, listen_at(resolve(host, port), share_port),
                                                    std::move(on_pending));
    }

private:
    Loop& loop_;
};

}  // namespace

std::unique_ptr<Network> make_tcp_network(Loop& loop) { return std::make_unique<TcpNetwork>(loop); }

}  // namespace belay::detail
