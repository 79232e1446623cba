#pragma once

#include "connection/ledger.hpp"
#include "connection/script.hpp"
#include "transport/link.hpp"

#include <deque>
#include <functional>

namespace belay::fuzz {

/// A transport that does as it is told, and checks that the session keeps to the rules of Link and Rail.
/// It outlives the Link that it gives out, and does nothing once that has stopped.
class FakeTransport {
public:
    FakeTransport(Flavour flavour, const Ledger& ledger) : flavour_(flavour), ledger_(ledger) {}

    std::unique_ptr<detail::Link> make_link();
    bool connected() const { return link_ != nullptr; }
    /// Gets the head of each frame that the session sends.
    std::function<void(View)> on_sent;

    /// Delivers a frame, after what is left of the last. If it is to `trickle`, only its head for now.
    void deliver(View head, std::size_t payload_size = 0, bool trickle = false);
    void deliver_payload(std::size_t most, std::size_t most_pieces);
    void deliver_immediate(std::uint32_t value);
    /// Lets go of a borrowed payload, and takes this many more frames.
    void set_room(std::size_t frames);
    /// Completes one of the pending requests, which `choice` picks.
    void complete_post(std::size_t choice, std::uint64_t previous);
    /// If `revoked`, the oldest pending request met a fence.
    void lose(bool revoked);

    /// That the memory which a device or the peer can reach is still there.
    void check_reachable_memory() const;

    // How the next native calls go.
    detail::Posted next_post = detail::Posted::done;
    unsigned fences_that_fail = 0;
    bool refuses_keys = false;

private:
    class FakeLink;
    class FakeRail;
    class FakeKey;

    struct Use {
        std::vector<detail::Piece> pieces;
        Ledger::Right right{};
        detail::Cookie cookie = nullptr;
    };

    void check_use(const Use& use) const;
    void perform(const Use& use) const;
    void finish_payload() { deliver_payload(SIZE_MAX, detail::max_pieces); }

    Flavour flavour_;
    const Ledger& ledger_;
    FakeLink* link_ = nullptr;
    detail::LinkEvents* events_ = nullptr;
    std::size_t room_ = SIZE_MAX;
    std::size_t payload_left_ = 0;
    Use borrowed_;
    std::deque<Use> posts_;
    std::list<View> exposed_;
    View lent_message_;  // The peer may read it, although it was given only to be sent.
    bool about_to_lend_message_ = false;
};

}  // namespace belay::fuzz
