// Noticing that a peer's host has gone, and never mistaking a stalled peer or a short outage for that.
#pragma once

#include "base/descriptor.hpp"
#include "runtime/loop.hpp"
#include "transport/pulse.hpp"

#include <functional>
#include <optional>

namespace belay::detail {

using OnLost = std::function<void(const Error&)>;

/// How the two ends have agreed to watch each other.
struct Liveness {
    Duration timeout = Duration::max();  ///< The shorter of their Options::peer_timeout.
    bool relayed = false;                ///< A proxy answers TCP for them, so each sends a Pulse.
};

/// Listens for signs of life on a TCP socket. Any segment counts, as it comes from the peer's kernel, so a
/// stalled peer is not lost as it would be under TCP_USER_TIMEOUT. Through a relay, only data counts.
///
/// gVisor counts neither. There the kernel's keepalives give the verdict, or through a relay, on_input().
class BELAY_API Heartbeat : Immovable {
public:
    /// `ping` sends something that the peer will ignore. Through a relay, another thread calls it.
    Heartbeat(Loop& loop, const Descriptor& socket, Liveness liveness, std::function<void()> ping);

    void start(OnLost on_lost);
    void stop() noexcept;
    /// The socket's owner calls this whenever the socket is readable.
    void on_input() noexcept { ++inputs_; }

private:
    void tune_socket() noexcept;
    void check();
    void probe();
    Error lost() const;

    Loop& loop_;
    const Descriptor& socket_;
    Liveness liveness_;
    Duration interval_;
    std::function<void()> ping_;
    OnLost on_lost_;
    Timer timer_{[this] { check(); }};
    std::unique_ptr<Pulse> pulse_;
    bool kernel_counts_ = true;
    std::uint64_t inputs_ = 0;
    std::uint64_t signs_seen_ = 0;
    TimePoint last_check_;
    Duration silence_{};
};

}  // namespace belay::detail
