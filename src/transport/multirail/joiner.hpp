#pragma once

#include "runtime/errands.hpp"
#include "runtime/signal.hpp"
#include "transport/multirail/members.hpp"
#include "transport/multirail/pairing.hpp"
#include "transport/transport.hpp"

#include <deque>

namespace belay::detail::multirail {

/// Makes a link for each rail that has none: at first, and again after it has failed. The client proposes,
/// the server answers, and the client probes, as in a handshake. Proposals and answers go in a Status.
class Joiner : Immovable {
public:
    class Events {
    public:
        /// This end's Status of the member has changed.
        virtual void on_status_changed(Member& member) = 0;
        /// The link is for the member's present generation.
        virtual void on_link_made(Member& member, std::unique_ptr<Link> link) = 0;

    protected:
        ~Events() = default;
    };

    /// A proposal or an answer.
    struct Offer {
        Generation generation = 0;
        PortPair ports{};
        Blob setup{};
    };

    Joiner(Members& members, Errands& errands, std::unique_ptr<Ports> ports, Pairing pairing, bool is_client,
           Events& events);

    /// The handshake has joined these two ports.
    void adopt(Member& member, PortPair ports);
    void start() noexcept { members_.loop.schedule(job_); }
    /// As Link::when_rails_tried(), at the client.
    Operation<void> when_all_tried();
    void on_down(const Member& member);
    void stop() noexcept;

    const Offer& own_offer(const Member& member) const noexcept { return attempts_[member.index].own; }
    void on_offer(const Member& member, Offer offer);

private:
    struct Attempt {
        explicit Attempt(std::function<void()> on_pause_over) : pause_timer(std::move(on_pause_over)) {}

        Offer own, peers;
        Signal<void> answered;
        Operation<void> task;
        bool running = false;
        bool tried = false;
        unsigned failures = 0;  // In a row.
        TimePoint joined_at = never;
        Timer pause_timer;
    };

    void pair(Member& member, PortPair ports);
    void start_due_attempts();
    Task<> propose(Member& member, PortPair ports);
    Task<> answer(Member& member);
    void pause(const Member& member, Duration longest);

    Members& members_;
    Errands& errands_;
    std::unique_ptr<Ports> ports_;
    Pairing pairing_;
    const bool is_client_;
    Events& events_;
    Job job_{[this] { start_due_attempts(); }};
    std::deque<Attempt> attempts_;
    Signal<void> all_tried_;
    bool stopped_ = false;
};

}  // namespace belay::detail::multirail
