#pragma once

#include "transport/liveness.hpp"

#include <array>
#include <optional>

namespace belay::detail {

/// Returns the error for a socket that has ended. `number` is an errno, or zero for a plain hang-up.
Error hang_up_error(int number);

/// The handshake's socket. A link that moves its data another way keeps it, to learn when the peer is gone.
class BELAY_API ControlSocket : Immovable {
public:
    ControlSocket(Loop& loop, Descriptor socket, Liveness liveness);
    ~ControlSocket();

    void start(const OnLost& on_lost);
    /// Hangs up.
    void stop() noexcept;
    /// Whether the socket has ended, as opposed to falling silent.
    bool hung_up() const noexcept { return hung_up_; }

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
    bool hung_up_ = false;
    // A ping is a zero byte. The notice of a fenced key is a one, followed by the address.
    std::array<std::byte, 1 + sizeof(std::uint64_t)> notice_{};
    std::size_t notice_size_ = 0;
};

}  // namespace belay::detail
