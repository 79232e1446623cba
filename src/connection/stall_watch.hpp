#pragma once

#include "connection/reply_queue.hpp"
#include "runtime/timer.hpp"

namespace belay::detail {

class Session;

/// Ends a connection whose peer owes an answer and has stalled, for Options::stall_timeout. Waiting alone
/// proves nothing, as a handler may be slow or a program not reading. So it probes the peer with a request
/// that any running worker answers.
class StallWatch final : Request, Immovable {
public:
    explicit StallWatch(Session& session);

private:
    void on_tick();
    bool owed() const noexcept;
    void on_reply(const Error* /*error*/, std::uint64_t /*value*/) override { probing_ = false; }

    Session& session_;
    Timer timer_{[this] { on_tick(); }};
    std::uint64_t heard_ = 0;
    unsigned silent_ticks_ = 0;
    bool probing_ = false;
};

}  // namespace belay::detail
