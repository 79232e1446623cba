#include "transport/multirail/bond.hpp"

#include "base/log.hpp"
#include "transport/multirail/channel.hpp"
#include "transport/multirail/frame_log.hpp"
#include "transport/multirail/joiner.hpp"
#include "transport/multirail/roll_call.hpp"
#include "transport/multirail/striper.hpp"
#include "transport/multirail/watchdog.hpp"

namespace belay::detail::multirail {

namespace {

using State = Member::State;

/// Carries the frames, and takes each rail through its states.
///
/// An end that gives a rail up halts it, and says so on every other link. The peer then does the same. Only
/// when both have, can no late packet land, and does each know how many of its frames arrived. The rest of
/// the frames, and the rail's requests, then go on the other rails.
class Bond final : public Link, ChannelEvents, Joiner::Events {
public:
    Bond(Loop& loop, Errands& errands, Beginning beginning)
        : loop_(loop),
          peer_(std::move(beginning.peer)),
          peer_timeout_(beginning.peer_timeout),
          is_client_(beginning.is_client),
          members_(loop, beginning.pairing.rails(), [this] { watchdog_.wake(); }),
          first_(members_[beginning.pairing.rail_of(beginning.first_pair)]),
          socket_(std::move(beginning.socket)),
          striper_(members_, beginning.first_link->rail()->traits()),
          watchdog_(members_, beginning.ports->rail_timeout, striper_.traits().max_request_bytes,
                    [this](Member& member, const char* reason) { give_up(member, reason); }),
          roll_call_(members_, peer_timeout_, [this](const Error& error) { lose(error); }),
          joiner_(members_, errands, std::move(beginning.ports), std::move(beginning.pairing), is_client_,
                  *this) {
        for (Member& member : members_) channels_.emplace_back(static_cast<ChannelEvents&>(*this), &member);
        limits_ = beginning.first_link->limits();
        joiner_.adopt(first_, beginning.first_pair);
        first_.generation = 1;
        first_.link = std::move(beginning.first_link);
        first_.rail = first_.link->rail();
    }
    ~Bond() override {
        stop();
        for (Member& member : members_) member.link.reset();  // Their rails have cookies of our parts.
    }

    void start(LinkEvents& events) override {
        events_ = &events;
        socket_->start(socket_channel_);
        start_link(first_);
        members_.set_state(first_, State::up);
        members_.home = &first_;
        joiner_.start();
        update_room();
    }

    void stop() noexcept override {
        if (std::exchange(events_, nullptr) == nullptr) return;
        joiner_.stop();
        watchdog_.stop();
        roll_call_.stop();
        halt_timer_.stop();
        outage_timer_.stop();
        for (Member& member : members_) {
            const RailStats& stats = member.stats;
            log(LogLevel::info, "{} wrote {} bytes, read {} and sent {}, and failed {} times",
                name_of(member), stats.bytes_written, stats.bytes_read, stats.bytes_sent, stats.failures);
            if (member.link) member.link->stop();
            members_.set_state(member, State::down);
        }
        if (std::exchange(socket_open_, false)) socket_->stop();
    }

    std::vector<std::string> devices() const override {
        std::vector<std::string> names;
        for (const Member& member : members_) {
            if (std::ranges::count(names, member.stats.device) == 0) names.push_back(member.stats.device);
        }
        return names;
    }

    std::vector<RailStats> rail_stats() const override {
        std::vector<RailStats> all;
        for (const Member& member : members_) {
            all.emplace_back(member.stats).state = member.is_up()                   ? RailState::up
                                                   : member.state >= State::halting ? RailState::failing_over
                                                                                    : RailState::down;
        }
        return all;
    }

    Operation<void> when_rails_tried() override { return joiner_.when_all_tried(); }
    Rail* rail() noexcept override { return &striper_; }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        frames_.append(head, payload);
        send_frames();
    }

    // The frame is sent from its copy unless it can go at once.
    [[gnu::flatten]] void send_copied(ConstBytes head, ConstBytes payload) override {
        Member* const home = members_.home;
        if (home == nullptr || !home->can_send() || !frames_.all_sent())
            return Link::send_copied(head, payload);
        frames_.append_sent({head, payload});
        members_.send(*home, head, payload);
        update_room();
    }

private:
    std::string name_of(const Member& member) const {
        return fmt::format("the rail from {} to {} of peer {}", member.stats.device, member.stats.peer_device,
                           peer_);
    }
    Channel& channel_of(const Member* member) noexcept {
        return member != nullptr ? channels_[member->index] : socket_channel_;
    }

    // ---- Sending

    void send_frames() {
        Member* const home = members_.home;
        while (!frames_.all_sent() && home != nullptr && home->can_send()) {
            const auto [head, payload] = frames_.take_unsent();
            members_.send(*home, head, payload);
        }
        update_room();
    }

    void update_room() noexcept {
        has_room_ =
            members_.home != nullptr && members_.home->can_send() && frames_.all_sent() && frames_.has_room();
    }

    Blob take_status(Channel& channel) {
        const Member& member = members_[std::countr_zero(channel.statuses_due)];
        channel.statuses_due &= ~member.bit();
        const Joiner::Offer& offer = joiner_.own_offer(member);
        Blob head = to_blob(
            Status{Kind::status, member.index, member.halted, offer.generation, offer.ports, received_});
        append(head, offer.setup);
        return head;
    }

    // Control goes first, so that a lease's key is there before its grant.
    void send_on(Member* member) {
        Channel& channel = channel_of(member);
        if (member == nullptr) {
            while (channel.statuses_due != 0 && socket_open_ && socket_->has_room())
                socket_->send(take_status(channel), {});
            return;
        }
        while (channel.statuses_due != 0 && member->can_send()) members_.send(*member, take_status(channel));
        if (member->can_send() && std::exchange(channel.ack_due, false))
            members_.send(*member, bytes_of(Ack{.received = received_}));
        striper_.lent_keys.send(*member);
        striper_.borrowed_keys.send(*member);
        if (member == members_.home) send_frames();
    }

    void on_status_changed(Member& changed) override {
        socket_channel_.statuses_due |= changed.bit();
        send_on(nullptr);
        for (Member& member : members_) {
            channel_of(&member).statuses_due |= changed.bit();
            send_on(&member);
        }
    }

    /// Lets the connection go on, with whatever has become possible.
    void resume() {
        if (events_ != nullptr) striper_.resume();
        if (events_ != nullptr) send_frames();
        if (events_ != nullptr && has_room_) events_->on_room();
    }

    void on_room(Member* member) noexcept override {
        guarded([&] {
            send_on(member);
            if (member == members_.home && has_room_) events_->on_room();
        });
    }

    // ---- Receiving

    template <class Handler>
    void guarded(Handler handler) noexcept {
        try {
            if (events_ != nullptr) handler();
        } catch (...) {
            lose(Error(std::current_exception()));
        }
    }

    void on_frame(Member* member, ConstBytes head, ConstBytes payload) noexcept override {
        guarded([&] {
            const auto kind = parse<Kind>(head);
            if (kind == Kind::filler) return;
            // The client sends nothing else until its probe has been answered.
            if (member != nullptr && member->state == State::greeting) bring_up(*member);
            if (events_ == nullptr) return;
            if (kind == Kind::status) return on_status(parse<Status>(head), head.subspan(sizeof(Status)));
            require(member != nullptr, "a frame came over the handshake's socket");
            if (kind > Kind::filler) return on_control(*member, kind, head);

            const std::uint64_t before =
                std::exchange(received_, received_ + FrameLog::size_of({head, payload}));
            if (before / FrameLog::ack_interval != received_ / FrameLog::ack_interval) {
                channel_of(member).ack_due = true;
                send_on(member);
            }
            events_->on_frame(head, payload);
        });
    }

    void on_control(Member& member, Kind kind, ConstBytes head) {
        switch (kind) {
            case Kind::ack: frames_.acknowledge(parse<Ack>(head).received); break;
            case Kind::key: striper_.borrowed_keys.on_key(member, parse<Key>(head)); break;
            case Kind::want_key:
                striper_.lent_keys.on_wanted(member, parse<WantKey>(head).id);
                return send_on(&member);
            default: require(false, "there is no such kind of frame");
        }
        resume();
    }

    void on_status(const Status& status, ConstBytes setup) {
        require(status.rail < members_.size(), "there is no such rail");
        Member& member = members_[status.rail];
        frames_.acknowledge(status.received);
        member.halted_by_peer = std::max(member.halted_by_peer, status.halted);
        joiner_.on_offer(member, {status.offered, status.ports, Blob(setup.begin(), setup.end())});
        follow_peer(member);
        resume();
    }

    void on_rail_progress(Member& member) noexcept override {
        if (events_ == nullptr) return;
        striper_.collect(member);
        watchdog_.collect(member);
        striper_.resume();
    }

    // ---- Joining

    void start_link(Member& member) {
        member.rail->report_to(channel_of(&member));
        member.link->start(channel_of(&member));
    }

    void on_link_made(Member& member, std::unique_ptr<Link> link) override {
        guarded([&] {
            member.link = std::move(link);
            member.rail = member.link->rail();
            members_.set_state(member, State::greeting);
            start_link(member);
            follow_peer(member);
            if (is_client_ && member.state == State::greeting) bring_up(member);
        });
    }

    void bring_up(Member& member) {
        log(LogLevel::info, "{} is up", name_of(member));
        members_.set_state(member, State::up);
        watchdog_.on_joined(member);
        outage_timer_.stop();
        if (members_.home == nullptr) members_.home = &member;
        // It may be the only link over which the peer can still hear of the others.
        for (const Member& other : members_) channel_of(&member).statuses_due |= other.bit();
        send_on(&member);
        resume();
    }

    // ---- Failing over

    void follow_peer(Member& member) {
        if (member.halted_by_peer < member.generation) return;
        if (member.state == State::halted) return retire(member);
        give_up(member, "the peer has given it up");
    }

    void give_up(Member& member, std::string_view reason) {
        if (member.state != State::up && member.state != State::greeting) return;
        if (member.is_up()) {
            log(LogLevel::warning, "{} is failing over: {}", name_of(member), reason);
            ++member.stats.failures;
        }
        members_.set_state(member, State::halting);
        member.given_up_at = loop_.now();
        member.link->stop();
        update_room();
        halt_backoff_ = {};
        loop_.start_after(halt_timer_, {});  // The link may be on the stack.
        if (members_.up() == 0 && outage_timer_.deadline() == never)
            loop_.start_after(outage_timer_, peer_timeout_);
    }

    void halt_members() {
        for (Member& member : members_) {
            if (member.state != State::halting) continue;
            if (!member.rail->quiesce()) {
                if (loop_.now() - member.given_up_at > peer_timeout_) {
                    return lose(failure(Errc::device_error, "{} has failed, and cannot be halted",
                                        member.stats.device));
                }
                loop_.start_after(halt_timer_, halt_backoff_.next());
                continue;
            }
            striper_.lent_keys.on_halted(member);
            member.rail = nullptr;
            member.link.reset();
            member.halted = member.generation;
            members_.set_state(member, State::halted);
            on_status_changed(member);
            follow_peer(member);
        }
        resume();
    }

    void retire(Member& member) {
        members_.set_state(member, State::down);
        striper_.on_retired(member);
        joiner_.on_down(member);
        if (&member != members_.home) return;
        frames_.rewind();
        members_.home = members_.up() != 0 ? &members_.preferred(members_.up()) : nullptr;
    }

    void on_port_down(Member& member) noexcept override {
        guarded([&] {
            if (member.is_up()) watchdog_.on_port_down(member);
        });
    }

    void on_path_lost(Member* member, const Error& error) noexcept override {
        guarded([&] {
            if (member == nullptr) {
                log(LogLevel::warning, "the handshake's socket to peer {} is silent; going by the rails",
                    peer_);
                return roll_call_.on_socket_silent();
            }
            members_.up() == member->bit() ? lose(error) : give_up(*member, cause_of(error));
        });
    }

    void on_link_lost(Member* member, const Error& error) noexcept override {
        guarded([&] {
            if (member != nullptr || error.code() != Errc::peer_lost) return lose(error);
            socket_open_ = false;
            socket_->stop();
            if (roll_call_.started()) return roll_call_.on_socket_ended(error);
            // The end must not overtake what has arrived.
            for (const Member& each : members_) {
                if (each.is_up()) each.link->drain();
            }
            lose(error);
        });
    }

    void lose(const Error& error) noexcept {
        if (events_ != nullptr) events_->on_link_lost(error);
    }

    Loop& loop_;
    const std::string peer_;
    const Duration peer_timeout_;
    const bool is_client_;
    LinkEvents* events_ = nullptr;

    Members members_;
    Member& first_;
    std::deque<Channel> channels_;
    Channel socket_channel_{*this, nullptr};
    std::unique_ptr<Link> socket_;
    bool socket_open_ = true;

    FrameLog frames_;
    std::uint64_t received_ = 0;
    Striper striper_;
    Watchdog watchdog_;
    RollCall roll_call_;
    Joiner joiner_;

    Timer halt_timer_{[this] { guarded([this] { halt_members(); }); }};
    Backoff halt_backoff_;
    // Each end may give up a different rail at once, and leave none. One of them should soon rejoin.
    Timer outage_timer_{[this] { lose({Errc::peer_lost, "no rail has been up for the peer_timeout"}); }};
};

}  // namespace

Liveness socket_liveness(Liveness agreed) noexcept {
    return {RollCall::time_for_socket(agreed.timeout), agreed.relayed};
}

std::unique_ptr<Link> make_bond(Loop& loop, Errands& errands, Beginning beginning) {
    return std::make_unique<Bond>(loop, errands, std::move(beginning));
}

}  // namespace belay::detail::multirail
