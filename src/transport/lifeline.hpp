#pragma once

#include "base/descriptor.hpp"
#include "runtime/loop.hpp"

#include <array>
#include <functional>
#include <optional>

namespace belay::detail {

using OnLost = std::function<void(const Error&)>;

/// What to report when a socket ends: `number` is an errno, or zero for a plain hang-up.
Error hang_up_error(int number);

/// Notices when the peer's host stops answering on a TCP socket. It listens for the peer's kernel, not its
/// process, so a stalled peer is never taken for a lost one, as TCP_USER_TIMEOUT would take it.
class BELAY_API Heartbeat : Pinned {
public:
    /// `ping` sends something that the peer will ignore.
    Heartbeat(Loop& loop, const Descriptor& socket, Duration timeout, std::function<void()> ping);

    void start(OnLost on_lost);
    void stop() noexcept { timer_.stop(); }

private:
    void check();

    Loop& loop_;
    const Descriptor& socket_;
    Duration timeout_;
    Duration interval_;
    std::function<void()> ping_;
    OnLost on_lost_;
    Timer timer_;
    std::uint32_t segments_seen_ = 0;
    int silent_checks_ = 0;
};

/// The handshake's socket, as the sign of life of a link that moves its data another way.
class BELAY_API Lifeline : Pinned {
public:
    /// `timeout` is Duration::max() for a peer on this host.
    Lifeline(Loop& loop, Descriptor socket, Duration timeout);

    void start(const OnLost& on_lost);
    /// Hangs up.
    void stop() noexcept;

    /// Leaves the peer a number, just before the link is cut.
    void say_last_word(std::uint64_t word) noexcept;
    std::optional<std::uint64_t> last_word() noexcept;

private:
    ssize_t read() noexcept;
    void on_readable();

    Loop& loop_;
    Descriptor socket_;
    Watch watch_;
    Heartbeat heartbeat_;
    OnLost on_lost_;
    // A ping is a zero. A last word is a one, and then its bytes.
    std::array<std::byte, 1 + sizeof(std::uint64_t)> word_{};
    std::size_t word_size_ = 0;
};

}  // namespace belay::detail
