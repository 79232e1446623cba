#include "transport/control_socket.hpp"

#include "base/failure.hpp"
#include "base/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <algorithm>

namespace belay::detail {

namespace {

using namespace std::chrono_literals;

// The first check after the last sign of life may see nothing amiss, and one more is slack.
constexpr int checks_per_timeout = 6;
constexpr int silent_checks_when_lost = 4;
// A live host may delay its acknowledgement by 200 ms.
constexpr Duration shortest_interval = 80ms;
// Behind a stalled peer's full window no ping gets through. Only its keepalives do, a second or more apart.
constexpr Duration shortest_timeout_when_blocked = 3s;

}  // namespace

Error hang_up_error(int number) {
    if (number == 0) return {Errc::peer_lost, "the peer crashed or aborted the connection"};
    return failure(Errc::peer_lost, "the connection broke: {}", std::generic_category().message(number));
}

Heartbeat::Heartbeat(Loop& loop, const Descriptor& socket, Duration timeout, std::function<void()> ping)
    : loop_(loop),
      socket_(socket),
      timeout_(timeout),
      interval_(std::max(timeout / checks_per_timeout, shortest_interval)),
      ping_(std::move(ping)) {}

void Heartbeat::start(OnLost on_lost) {
    if (timeout_ == Duration::max()) return;
    on_lost_ = std::move(on_lost);
    const auto seconds = static_cast<int>(std::clamp<std::int64_t>(interval_ / 1s, 1, 3600));
    constexpr int most_probes = 127;  // The kernel must not give up first.
    set_socket_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPCNT, most_probes);
    loop_.start_after(timer_, interval_);
}

void Heartbeat::check() {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return;
    const bool silent = std::exchange(segments_seen_, info.tcpi_segs_in) == info.tcpi_segs_in;
    silent_checks_ = silent ? silent_checks_ + 1 : 0;

    const bool blocked = info.tcpi_notsent_bytes > 0 && info.tcpi_snd_wnd < info.tcpi_snd_mss;
    if (silent_checks_ >= silent_checks_when_lost &&
        (!blocked || silent_checks_ * interval_ >= shortest_timeout_when_blocked)) {
        return on_lost_(failure(Errc::peer_lost, "its host has not answered within the peer_timeout of {} ms",
                                timeout_ / 1ms));
    }
    if (silent) ping_();
    loop_.start_after(timer_, interval_);
}

ControlSocket::ControlSocket(Loop& loop, Descriptor socket, Duration timeout)
    : loop_(loop),
      socket_(std::move(socket)),
      heartbeat_(loop, socket_, timeout, [this] { send(socket_.get(), "", 1, MSG_NOSIGNAL); }) {}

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
    const ssize_t size = read();
    if (size == 0 || (size < 0 && errno != EAGAIN)) on_lost_(hang_up_error(size == 0 ? 0 : errno));
}

}  // namespace belay::detail
