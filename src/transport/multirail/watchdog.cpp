#include "transport/multirail/watchdog.hpp"

#include <algorithm>

namespace belay::detail::multirail {

namespace {

// The first finds the rail silent, and probes the others. Ticks are counted, and not time, so that a pause of
// our own worker is not held against a rail.
constexpr unsigned ticks_per_timeout = 5;
// Each doubles the rail's timeout, for a while.
constexpr unsigned most_false_alarms = 4;
constexpr Duration memory_of_false_alarm = std::chrono::minutes(1);
// While no rail answers, the ticks slow down to this.
constexpr Duration longest_tick = std::chrono::milliseconds(100);

}  // namespace

Watchdog::Watchdog(Members& members, Duration rail_timeout, std::size_t stripe_size, OnDark on_dark)
    : members_(members),
      tick_(rail_timeout / ticks_per_timeout),
      stripe_size_(stripe_size),
      on_dark_(std::move(on_dark)),
      vigils_(members.size()) {}

void Watchdog::wake() {
    members_.watched = true;
    members_.loop.start_after(timer_, interval_ = tick_);
}

void Watchdog::stop() noexcept {
    members_.watched = stopped_ = true;
    timer_.stop();
}

void Watchdog::collect(Member& member) noexcept {
    Vigil& vigil = vigils_[member.index];
    for (; vigil.probing(); ++vigil.probes_answered, ++member.answers) {
        Completion& oldest = vigil.probes[vigil.probes_answered % vigil.probes.size()];
        if (oldest.status != Completion::succeeded) break;
        oldest = {};
    }
}

void Watchdog::on_port_down(const Member& member) {
    Vigil& vigil = vigils_[member.index];
    vigil.port_down = true;
    vigil.answers_seen = member.answers;
    for (Member& other : members_) {
        if (other.is_up()) probe(other);
    }
    members_.note_use();
}

// A rail that rejoins at the first try was probably only slow, or congested.
void Watchdog::on_joined(const Member& member) noexcept {
    Vigil& vigil = vigils_[member.index];
    const bool false_alarm = vigil.given_up != 0 && member.generation == vigil.given_up + 1;
    vigil = {.probes = {},
             .answers_seen = member.answers,
             .false_alarms = std::min(recent_false_alarms(vigil) + (false_alarm ? 1 : 0), most_false_alarms),
             .joined_at = members_.loop.now()};
}

unsigned Watchdog::recent_false_alarms(const Vigil& vigil) const noexcept {
    const auto forgotten = (members_.loop.now() - vigil.joined_at) / memory_of_false_alarm;
    return static_cast<unsigned>(std::max<std::int64_t>(vigil.false_alarms - forgotten, 0));
}

// A slow rail may take longer than the timeout over one request.
std::int64_t Watchdog::ticks_allowed(const Member& member) const noexcept {
    constexpr std::int64_t usual = ticks_per_timeout - 1;
    const std::int64_t for_pace = member.requests != 0 ? 2 * member.pace.time_for(stripe_size_) / tick_ : 0;
    return (usual << recent_false_alarms(vigils_[member.index])) +
           std::min(for_pace, usual << most_false_alarms);
}

void Watchdog::probe(Member& member) noexcept {
    Vigil& vigil = vigils_[member.index];
    if (vigil.probes_sent - vigil.probes_answered == vigil.probes.size()) return;
    vigil.full = !member.rail->post_probe(&vigil.probes[vigil.probes_sent % vigil.probes.size()]);
    member.unprobed = vigil.full;
    if (!vigil.full) ++vigil.probes_sent;
}

void Watchdog::on_tick() {
    bool any_answered = false, any_silent = false;
    for (Member& member : members_) {
        if (!member.is_up()) continue;
        Vigil& vigil = vigils_[member.index];
        const bool answered = std::exchange(vigil.answers_seen, member.answers) != member.answers;
        if (answered) vigil.port_down = false;
        vigil.silent = !answered && (member.requests != 0 || vigil.probing() || vigil.full);
        if (!vigil.silent) vigil.ticks_missed = 0;
        any_answered = any_answered || answered;
        any_silent = any_silent || vigil.silent;
    }

    bool any_owes = false;
    for (Member& member : members_) {
        if (!member.is_up()) continue;
        Vigil& vigil = vigils_[member.index];
        if (vigil.silent && any_answered &&
            (vigil.port_down || ++vigil.ticks_missed >= ticks_allowed(member))) {
            member.link->drain();  // Its answer may be waiting behind other connections' completions.
            if (stopped_) return;
            if (member.is_up() && member.answers == vigil.answers_seen) {
                if (!vigil.port_down) vigil.given_up = member.generation;
                on_dark_(member, vigil.port_down ? "its port is down" : "it has stopped answering");
            }
            any_owes = true;
            continue;
        }
        if (vigil.silent || ((member.unprobed || any_silent) && !vigil.probing())) probe(member);
        any_owes = any_owes || member.requests != 0 || vigil.probing() || member.unprobed;
    }

    members_.watched = any_owes;
    const bool all_silent = std::ranges::all_of(
        members_, [this](const Member& member) { return !member.is_up() || vigils_[member.index].silent; });
    interval_ =
        all_silent ? std::clamp(interval_ + (interval_ / 4), tick_, std::max(tick_, longest_tick)) : tick_;
    if (any_owes) members_.loop.start_after(timer_, interval_);
}

}  // namespace belay::detail::multirail
