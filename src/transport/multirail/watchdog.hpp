#pragma once

#include "transport/multirail/members.hpp"

namespace belay::detail::multirail {

/// Notices a rail that has gone dark: it owes an answer, and stays silent while another answers its probes.
/// So an outage of all rails, or a pause of this worker, costs no rail. It sleeps while nothing is owed.
class Watchdog : Immovable {
public:
    using OnDark = std::function<void(Member& member, const char* reason)>;

    Watchdog(Members& members, Duration rail_timeout, std::size_t stripe_size, OnDark on_dark);

    void wake();
    void stop() noexcept;
    /// Counts the probes that have been answered.
    void collect(Member& member) noexcept;
    /// The member is given up as soon as another answers.
    void on_port_down(const Member& member);
    /// The member has a new link.
    void on_joined(const Member& member) noexcept;

private:
    struct Vigil {
        // Those after the first make a device repeat a packet that was merely lost.
        std::array<Completion, 8> probes;
        std::size_t probes_sent = 0, probes_answered = 0;
        std::uint64_t answers_seen = 0;
        bool full = false;  // It had no room for the last probe.
        bool silent = false;
        bool port_down = false;
        unsigned ticks_missed = 0;  // Those in which only others answered.
        Generation given_up = 0;    // The link that was last given up for its silence.
        unsigned false_alarms = 0;
        TimePoint joined_at{};

        bool probing() const noexcept { return probes_sent != probes_answered; }
    };

    void on_tick();
    unsigned recent_false_alarms(const Vigil& vigil) const noexcept;
    std::int64_t ticks_allowed(const Member& member) const noexcept;
    void probe(Member& member) noexcept;

    Members& members_;
    const Duration tick_;
    const std::size_t stripe_size_;
    OnDark on_dark_;
    std::vector<Vigil> vigils_;
    Duration interval_{};
    bool stopped_ = false;
    Timer timer_{[this] { on_tick(); }};
};

}  // namespace belay::detail::multirail
