#include "transport/control_socket.hpp"

#include "base/failure.hpp"
#include "base/socket.hpp"

#include <algorithm>

namespace belay::detail {

Error hang_up_error(int number) {
    if (number == 0) return {Errc::peer_lost, "the peer crashed or aborted the connection"};
    return failure(Errc::peer_lost, "the connection broke: {}", std::generic_category().message(number));
}

ControlSocket::ControlSocket(Loop& loop, Descriptor socket, Liveness liveness)
    : loop_(loop),
      socket_(std::move(socket)),
      heartbeat_(loop, socket_, liveness, [this] { send(socket_.get(), "", 1, MSG_NOSIGNAL); }) {}

ControlSocket::~ControlSocket() = default;

void ControlSocket::start(const OnLost& on_lost) {
    on_lost_ = on_lost;
    watch_.start(loop_.reactor(), socket_.get(), EPOLLIN);
    heartbeat_.start(on_lost);
}

void ControlSocket::stop() noexcept {
    heartbeat_.stop();
    watch_.stop();
    socket_ = {};
}

void ControlSocket::send_fenced_key(std::uint64_t address) noexcept {
    decltype(notice_) message{std::byte{1}};
    std::ranges::copy(bytes_of(address), message.begin() + 1);
    send(socket_.get(), message.data(), message.size(), MSG_NOSIGNAL);
}

std::optional<std::uint64_t> ControlSocket::fenced_key() noexcept {
    read();
    if (notice_size_ < notice_.size()) return std::nullopt;
    return load_unaligned<std::uint64_t>(&notice_[1]);
}

ssize_t ControlSocket::read() noexcept {
    std::array<std::byte, 4096> input;
    const ssize_t size = recv(socket_.get(), input.data(), input.size(), 0);
    for (const std::byte byte : std::span(input).first(std::max<ssize_t>(size, 0))) {
        if (notice_size_ < notice_.size() && (notice_size_ > 0 || byte != std::byte{0}))
            notice_[notice_size_++] = byte;
    }
    return size;
}

void ControlSocket::on_readable() {
    heartbeat_.on_input();
    const ssize_t size = read();
    hung_up_ = size == 0 || (size < 0 && errno != EAGAIN);
    if (hung_up_) on_lost_(hang_up_error(size == 0 ? 0 : errno));
}

}  // namespace belay::detail
