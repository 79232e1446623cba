#pragma once

#include "runtime/loop.hpp"

namespace belay::detail {

/// Tells whether a program submits many messages before it awaits any. Those can wait for one another, and
/// then be gathered from where they are. Any others are better copied: they then succeed at once, and so can
/// still share packets with the next.
class SendRuns {
public:
    explicit SendRuns(const Loop& loop) noexcept : loop_(loop) {}

    /// Counts a message. Returns whether its run, or the one before, fills several packets by itself.
    bool begin_send(std::size_t size) noexcept {
        if (loop_.moment() != last_send_) previous_ = std::exchange(current_, 0);
        current_ += size;
        return std::max(previous_, current_) >= long_run;
    }
    void end_send() noexcept { last_send_ = loop_.moment(); }
    /// Call it when another kind of message cuts a run short, as such a program gains nothing by waiting.
    void forget() noexcept { current_ = previous_ = 0; }

    /// The sends that are queued only to wait for the rest of their run.
    struct Deferred {
        std::size_t sends = 0, bytes = 0;
    };
    Deferred deferred;
    bool has_deferred() const noexcept { return deferred.sends > 0; }

private:
    static constexpr std::size_t long_run = 256 * kibibyte;

    const Loop& loop_;
    Loop::Moment last_send_;
    std::size_t current_ = 0, previous_ = 0;
};

}  // namespace belay::detail
