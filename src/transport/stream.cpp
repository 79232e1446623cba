#include "transport/stream.hpp"

#include "base/failure.hpp"

namespace belay::detail {

namespace {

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

}  // namespace

Stream::Stream(Loop& loop, Descriptor socket) noexcept
    : loop_(loop),
      socket_(std::move(socket)),
      local_(SocketAddress::local_of(socket_)),
      peer_(SocketAddress::peer_of(socket_)) {}

Task<Descriptor> Stream::connect(Loop& loop, SocketAddress address) {
    Descriptor socket = make_tcp_socket(address.family());
    int status = ::connect(socket.get(), address.get(), address.size()) == 0 ? 0 : errno;
    if (status == EINPROGRESS) {
        co_await when_ready(loop, socket, EPOLLOUT);
        socklen_t size = sizeof status;
        getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &status, &size);
    }
    // TCP lets a socket that was given the very port it is aimed at connect to itself.
    if (status == 0 &&
        SocketAddress::local_of(socket).to_string() == SocketAddress::peer_of(socket).to_string()) {
        status = ECONNREFUSED;
    }
    if (status == ECONNREFUSED)
        failure(Errc::refused, "nobody is listening on {}", address.to_string()).raise();
    if (status != 0)
        system_failure(Errc::refused, "cannot connect to " + address.to_string(), status).raise();
    co_return socket;
}

Task<std::size_t> Stream::read_some(Bytes bytes) {
    while (true) {
        const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
        if (size >= 0) co_return static_cast<std::size_t>(size);
        if (errno != EAGAIN) co_return 0;
        co_await when_ready(loop_, socket_, EPOLLIN);
    }
}

Task<> Stream::write(ConstBytes bytes) {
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

}  // namespace belay::detail
