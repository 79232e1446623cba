#include "transport/liveness.hpp"

#include "base/failure.hpp"
#include "base/socket.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <algorithm>

namespace belay::detail {

namespace {

using namespace std::chrono_literals;

constexpr int checks_per_timeout = 10;
// Once a sign of life is overdue, frequent probes catch an outage that ends just in time.
constexpr int probes_per_interval = 5;
// A live host may delay its acknowledgement by 200 ms.
constexpr Duration shortest_timeout = 500ms;
// Keepalives are a second or more apart. Unlike pings they do not back off, and they get past a full window.
constexpr Duration shortest_timeout_by_keepalive = 3s;

// TCP_RTO_MAX_MS, which came with Linux 6.15.
constexpr int longest_retransmission_option = 44;
// Under a cap on its backoff, the kernel would give up before a longer timeout.
constexpr Duration longest_timeout_with_cap = 120s;

int keepalive_seconds(Duration interval) noexcept {
    return static_cast<int>(std::clamp<std::int64_t>(interval / 1s, 1, 3600));
}

// What the kernel does not report stays zero.
tcp_info statistics_of(const Descriptor& socket) noexcept {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

}  // namespace

Heartbeat::Heartbeat(Loop& loop, const Descriptor& socket, Liveness liveness, std::function<void()> ping)
    : loop_(loop),
      socket_(socket),
      liveness_{std::max(liveness.timeout, shortest_timeout), liveness.relayed},
      interval_(liveness_.timeout / checks_per_timeout),
      ping_(std::move(ping)) {}

void Heartbeat::start(OnLost on_lost) {
    if (liveness_.timeout == Duration::max()) return;
    on_lost_ = std::move(on_lost);
    kernel_counts_ = statistics_of(socket_).tcpi_segs_in != 0;  // The handshake took several segments.
    tune_socket();
    if (!kernel_counts_ && !liveness_.relayed) return;
    if (liveness_.relayed) pulse_ = std::make_unique<Pulse>(interval_, ping_);
    last_check_ = loop_.now();
    loop_.start_after(timer_, interval_);
}

void Heartbeat::stop() noexcept {
    timer_.stop();
    pulse_.reset();
}

void Heartbeat::tune_socket() noexcept {
    const int seconds = keepalive_seconds(interval_);
    // The kernel must not give up first, unless it alone sees the answers. Then it does so one interval after
    // its last probe, and the socket fails.
    constexpr std::int64_t most_probes = 127, fewest_probes = 2;
    const std::int64_t probes =
        kernel_counts_
            ? most_probes
            : std::clamp<std::int64_t>((liveness_.timeout / 1s / seconds) - 1, fewest_probes, most_probes);
    set_socket_option(socket_, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPCNT, static_cast<int>(probes));
    // Data in flight suspends keepalives, and its retransmissions would back off past the end of an outage.
    if (liveness_.timeout > longest_timeout_with_cap) return;
    set_socket_option(socket_, IPPROTO_TCP, longest_retransmission_option,
                      static_cast<int>(std::max<Duration>(interval_, 1s) / 1ms));
}

void Heartbeat::check() {
    const tcp_info info = statistics_of(socket_);

    // Time in which this worker was not polled says nothing about the peer.
    const TimePoint now = loop_.now();
    const Duration watched = std::min(now - std::exchange(last_check_, now), 2 * interval_);
    const std::uint64_t data = kernel_counts_ ? info.tcpi_bytes_received : inputs_;
    const std::uint64_t signs = liveness_.relayed ? data : info.tcpi_segs_in;
    const std::chrono::milliseconds since_sign(
        liveness_.relayed ? info.tcpi_last_data_recv
                          : std::min(info.tcpi_last_data_recv, info.tcpi_last_ack_recv));
    silence_ = std::exchange(signs_seen_, signs) == signs ? silence_ + watched
                                                          : std::min<Duration>(since_sign, watched);

    const bool blocked = info.tcpi_notsent_bytes > 0 && info.tcpi_snd_wnd < info.tcpi_snd_mss;
    const Duration limit = std::max(liveness_.timeout, blocked ? shortest_timeout_by_keepalive : 0s);
    if (silence_ >= limit) return on_lost_(lost());
    const bool overdue = silence_ > interval_;
    if (overdue && !liveness_.relayed) probe();
    const bool close_to_limit = overdue && silence_ > limit / 2;
    loop_.start_after(
        timer_, std::min(close_to_limit ? interval_ / probes_per_interval : interval_, limit - silence_));
}

void Heartbeat::probe() {
    if (liveness_.timeout < shortest_timeout_by_keepalive) return ping_();
    // Setting the idle time makes the kernel send a keepalive at once, if that time has passed.
    set_socket_option(socket_, IPPROTO_TCP, TCP_KEEPIDLE, keepalive_seconds(interval_));
}

Error Heartbeat::lost() const {
    const auto milliseconds = liveness_.timeout / 1ms;
    if (!liveness_.relayed) {
        return failure(Errc::peer_lost, "its host has not answered within the peer_timeout of {} ms",
                       milliseconds);
    }
    return failure(Errc::peer_lost,
                   "nothing has come through the relay within the peer_timeout of {} ms: the peer's host is "
                   "unreachable, or its process is stopped",
                   milliseconds);
}

}  // namespace belay::detail
