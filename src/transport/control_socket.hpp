#pragma once

#include "base/descriptor.hpp"
#include "runtime/loop.hpp"

#include <array>
#include <functional>
#include <optional>

namespace belay::detail {

using OnLost = std::function<void(const Error&)>;

/// Returns the error for a socket that has ended. `number` is an errno, or zero for a plain hang-up.
Error hang_up_error(int number);

/// Notices when the peer's host stops answering on a TCP socket. It listens for the peer's kernel, not its
/// process, so a stalled peer is never taken for a lost one, as TCP_USER_TIMEOUT would take it.
class BELAY_API Heartbeat : Immovable {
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
    Timer timer_{[this] { check(); }};
    std::uint32_t segments_seen_ = 0;
    int silent_checks_ = 0;
};

/// The handshake's socket. A link that moves its data another way keeps it, to learn when the peer is gone.
class BELAY_API ControlSocket : Immovable {
public:
    /// `timeout` is Duration::max() for a peer on this host.
    ControlSocket(Loop& loop, Descriptor socket, Duration timeout);

    void start(const OnLost& on_lost);
    /// Hangs up.
    void stop() noexcept;

    /// Tells the peer the address of the key whose fence is about to cut the link.
    void send_fenced_key(std::uint64_t address) noexcept;
    std::optional<std::uint64_t> fenced_key() noexcept;

private:
    ssize_t read() noexcept;
    void on_readable();

    Loop& loop_;
    Descriptor socket_;
    Watch watch_{[this](std::uint32_t) { on_readable(); }};
    Heartbeat heartbeat_;
    OnLost on_lost_;
    // A ping is a zero byte. The notice of a fenced key is a one, followed by the address.
    std::array<std::byte, 1 + sizeof(std::uint64_t)> notice_{};
    std::size_t notice_size_ = 0;
};

}  // namespace belay::detail
