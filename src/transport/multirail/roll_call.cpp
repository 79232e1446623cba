#include "transport/multirail/roll_call.hpp"

namespace belay::detail::multirail {

namespace {

using namespace std::chrono_literals;

// Each takes a tenth of the peer's time, of which one is lost before the silence shows.
constexpr unsigned rounds_per_timeout = 10;
constexpr unsigned rounds_of_aborting = 4;
constexpr Duration shortest_round = 50ms;

}  // namespace

void RollCall::on_socket_silent() {
    if (started()) return;
    call(std::max(peer_timeout_ / rounds_per_timeout, shortest_round), (rounds_per_timeout / 2) - 1);
}

void RollCall::on_socket_ended(const Error& error) {
    hang_up_ = error;
    call(shortest_round, rounds_per_timeout);
}

std::uint64_t RollCall::answers() const noexcept {
    std::uint64_t total = 0;
    for (const Member& member : members_) total += member.answers;
    return total;
}

void RollCall::call(Duration interval, unsigned rounds) {
    interval_ = interval;
    rounds_left_ = rounds;
    answers_seen_ = answers();
    for (Member& member : members_) member.unprobed = true;
    members_.note_use();
    members_.loop.start_after(timer_, interval);
}

void RollCall::on_round_over() {
    // A peer that aborts closes its socket first, so its devices may answer for a moment longer.
    const bool too_soon = hang_up_ && rounds_left_ + rounds_of_aborting > rounds_per_timeout;
    if (answers() != answers_seen_ && !too_soon) {
        hang_up_.reset();
        return call(std::max(peer_timeout_ / rounds_per_timeout, shortest_round), rounds_per_timeout - 2);
    }
    if (rounds_left_ > 1) return call(interval_, rounds_left_ - 1);
    on_lost_(hang_up_.value_or(failure(
        Errc::peer_lost, "its host has not answered within the peer_timeout of {} ms", peer_timeout_ / 1ms)));
}

}  // namespace belay::detail::multirail
