#include "connection/stall_watch.hpp"

#include "connection/session.hpp"

namespace belay::detail {

namespace {

// Ticks are counted, and not time, so that a pause of our own worker is not held against the peer.
constexpr unsigned ticks_per_timeout = 8;

}  // namespace

StallWatch::StallWatch(Session& session) : session_(session) { on_tick(); }

void StallWatch::on_tick() {
    if (session_.over()) return;
    const Duration timeout = session_.host().options().stall_timeout;
    session_.host().start_after(timer_, timeout / ticks_per_timeout);
    if (std::exchange(heard_, session_.heard()) != session_.heard() || !owed()) {
        silent_ticks_ = 0;
        return;
    }
    if (silent_ticks_++ == ticks_per_timeout)
        return session_.on_link_lost(
            {Errc::peer_lost, "it owed an answer, and was silent for the Options::stall_timeout"});

    const bool may_ask =
        session_.state() < ConnectionState::close_sent && session_.replies.size() < wire::max_requests;
    if (!may_ask || std::exchange(probing_, true)) return;
    // A write of nothing is answered whatever lease it names, also by version 1.
    session_.replies.expect_reply(*this);
    session_.outbox.send_control(bytes_of(wire::Write{.flags = wire::Write::wants_reply}));
}

bool StallWatch::owed() const noexcept {
    const Interceptor* const calls = session_.messages.receiver.interceptor;
    // A probe counts too, or calls that each give up sooner would never find a stalled peer out.
    return session_.awaits_peer() || !session_.transfers.rail_idle() || !session_.open() ||
           (calls != nullptr && calls->awaits_peer());
}

}  // namespace belay::detail
