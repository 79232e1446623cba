#pragma once

#include "transport/liveness.hpp"
#include "transport/multirail/members.hpp"

namespace belay::detail::multirail {

/// Decides whether the peer is lost, once the handshake's socket can no longer tell. That socket may well go
/// through one of the rails, so its silence means only that the rails have to be asked.
class RollCall : Immovable {
public:
    /// The socket has this much of the peer's time, and the rails have the rest.
    static Duration time_for_socket(Duration peer_timeout) noexcept {
        return peer_timeout == Duration::max() ? peer_timeout : peer_timeout / 2;
    }

    RollCall(Members& members, Duration peer_timeout, OnLost on_lost)
        : members_(members), peer_timeout_(peer_timeout), on_lost_(std::move(on_lost)) {}

    bool started() const noexcept { return timer_.deadline() != never; }
    void on_socket_silent();
    /// The socket has ended after its silence, which the peer's kernel may have done by itself.
    void on_socket_ended(const Error& error);
    void stop() noexcept { timer_.stop(); }

private:
    void call(Duration interval, unsigned rounds);
    void on_round_over();
    std::uint64_t answers() const noexcept;

    Members& members_;
    const Duration peer_timeout_;
    OnLost on_lost_;
    std::optional<Error> hang_up_;
    Duration interval_{};
    unsigned rounds_left_ = 0;
    std::uint64_t answers_seen_ = 0;
    Timer timer_{[this] { on_round_over(); }};
};

}  // namespace belay::detail::multirail
