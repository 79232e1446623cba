#include "connection/dispatcher.hpp"

#include "connection/lent_message.hpp"
#include "connection/session.hpp"
#include "connection/staging/staged_memory.hpp"

namespace belay::detail {

using wire::Kind;

template <class Handler>
void Dispatcher::guarded(Handler handler) noexcept {
    try {
        handler();
    } catch (...) {
        session_.on_exception();
    }
}

template <class Payload>
bool Dispatcher::try_usual_message(ConstBytes head, Payload& payload) noexcept {
    return head.size() == usual_head_size && wire::WholeMessage::is_usual(head.data()) &&
           session_.hears(Kind::whole_message) &&
           session_.messages.receiver.try_usual_message(payload, {wire::parse<wire::WholeMessage>(head).tag});
}

// These two make only tail calls, so they need to save no registers.
[[gnu::flatten]] void Dispatcher::on_frame(ConstBytes head, ConstBytes payload) {
    if (!try_usual_message(head, payload)) on_unusual_frame(head, payload);
}

[[gnu::flatten]] void Dispatcher::on_landed_frame(ConstBytes head, Buffer&& payload) {
    if (!try_usual_message(head, payload)) on_unusual_landed_frame(head, payload);
}

template <class Frame, class Deliver, class... Block>
void Dispatcher::on_run(std::span<const Frame> frames, Deliver deliver, Block&... block) noexcept {
    while (!frames.empty()) {
        if (session_.hears(Kind::whole_message))
            frames = frames.subspan(session_.messages.receiver.queue_usual_messages(frames, block...));
        if (!frames.empty()) deliver(std::exchange(frames, frames.subspan(1)).front());
    }
}

[[gnu::flatten]] void Dispatcher::on_small_frames(std::span<const SmallFrame> frames) {
    on_run(frames, [this](const SmallFrame& frame) {
        if (session_.state() < ConnectionState::quiescing)
            on_frame({frame.head, usual_head_size}, frame.payload());
    });
}

[[gnu::flatten]] void Dispatcher::on_landed_frames(std::span<const LandedFrame> frames, BufferState& block) {
    const auto deliver = [&](const LandedFrame& frame) {
        on_landed_frame({frame.head, usual_head_size}, frame.adopt_payload(block));
    };
    on_run(frames, deliver, block);
}

[[gnu::flatten]] void Dispatcher::on_unusual_frame(ConstBytes head, ConstBytes payload) noexcept {
    if (head.size() == sizeof(wire::WholeMessage) && payload.size() <= Message::small_capacity) {
        const auto message = wire::parse<wire::WholeMessage>(head);
        if (message.kind == Kind::whole_message && session_.hears(Kind::whole_message))
            return guarded([&] { session_.messages.receiver.on_small_message(message, payload); });
    }
    on_other_frame(head, payload);
}

[[gnu::flatten]] void Dispatcher::on_unusual_landed_frame(ConstBytes head, Buffer& payload) noexcept {
    guarded([&] {
        const auto message = wire::parse<wire::WholeMessage>(head);
        wire::require(message.kind == Kind::whole_message, "a payload landed that is no message");
        ++events_;
        if (session_.hears(Kind::whole_message))
            session_.messages.receiver.on_landed_message(message, std::move(payload));
    });
}

void Dispatcher::on_other_frame(ConstBytes head, ConstBytes payload) noexcept {
    guarded([&] {
        begin_frame(head, payload.size());
        if (placement_.staged != nullptr) {
            session_.stager().let_gpu_catch_up();
            placement_.staged->upload(*placement_.cursor, payload);
        }
        while (!payload.empty() && placement_.base != nullptr) {
            const Range run = placement_.cursor->next(payload.size());
            std::memcpy(placement_.base + run.offset, payload.data(), run.size);
            payload = payload.subspan(run.size);
        }
        end_frame();
    });
}

void Dispatcher::on_frame_ahead(ConstBytes head) noexcept {
    if (head.size() < sizeof(wire::Write) + sizeof(Range)) return;
    const auto write = load_unaligned<wire::Write>(head.data());
    if (write.kind == Kind::write)
        session_.leases.lender.prefetch(write.lease, load_unaligned<Range>(&head[sizeof write]).offset);
}

void Dispatcher::on_frame_head(ConstBytes head, std::size_t payload_size) {
    guarded([&] { begin_frame(head, payload_size); });
}

std::size_t Dispatcher::payload_destination(std::span<Piece> pieces) {
    if (!may_place()) return 0;
    if (placement_.staged != nullptr) {
        session_.stager().let_gpu_catch_up();
        const Bytes room = placement_.staged->room_for(*placement_.cursor);
        pieces.front() = {room.data(), std::min(room.size(), payload_left_)};
        if (room.empty()) placement_ = {};
        return placement_ ? 1 : 0;
    }
    Scatter lookahead = *placement_.cursor;
    return lookahead.take(placement_.base, payload_left_, pieces).size();
}

void Dispatcher::on_payload(std::size_t size) {
    if (placement_.base != nullptr) placement_.cursor->skip(size);
    if (placement_.staged != nullptr) placement_.staged->upload_room(*placement_.cursor, size);
    payload_left_ -= size;
    ++events_;
    if (payload_left_ == 0) guarded([&] { end_frame(); });
}

// Between two reads of a socket, a lease can end or a read or receive be cancelled, and its memory be reused.
bool Dispatcher::may_place() noexcept {
    // A payload may be placed in thousands of pieces, and a probe of a mapped file is a system call.
    const bool probe = std::exchange(probed_turn_, session_.host().turns()) != session_.host().turns();
    if (kind_ == Kind::write && !session_.leases.responder.may_place(probe)) placement_ = {};
    if (kind_ == Kind::read_data && !session_.replies.may_place(probe)) placement_ = {};
    if (kind_ == Kind::message || kind_ == Kind::whole_message || kind_ == Kind::message_part)
        placement_.base = session_.messages.receiver.destination();
    return static_cast<bool>(placement_);
}

void Dispatcher::begin_frame(ConstBytes head, std::size_t payload_size) {
    ++events_;
    kind_ = wire::parse<Kind>(head);
    payload_left_ = payload_size;
    placement_ = {};
    if (!session_.hears(kind_)) {
        kind_ = {};
        return;
    }
    switch (kind_) {
        case Kind::message:
            placement_ =
                session_.messages.receiver.on_message(wire::parse<wire::Message>(head), payload_size);
            break;
        case Kind::whole_message: {
            const auto whole = wire::parse<wire::WholeMessage>(head);
            placement_ = session_.messages.receiver.on_message(
                {.lane = whole.lane, .tag = whole.tag, .size = payload_size}, payload_size);
            break;
        }
        case Kind::message_part: placement_ = session_.messages.receiver.on_part(payload_size); break;
        case Kind::write: placement_ = session_.leases.responder.on_write(head, payload_size); break;
        case Kind::read_data: placement_ = session_.replies.on_read_data(payload_size); break;
        default: wire::require(payload_size == 0, "a control frame has a payload"); on_control(head);
    }
}

void Dispatcher::end_frame() {
    switch (kind_) {
        case Kind::message:
        case Kind::whole_message:
        case Kind::message_part: return session_.messages.receiver.on_payload_placed();
        case Kind::write: session_.leases.responder.on_write_placed(); break;
        case Kind::read_data: session_.replies.on_read_data_placed(); break;
        case Kind::reply:
            // What the replies of this turn make room for goes out as one burst.
            if (!session_.transfers.idle()) return session_.pump_soon();
            break;
        default: break;
    }
    session_.pump();
}

void Dispatcher::on_control(ConstBytes head) {
    switch (kind_) {
        case Kind::credit:
        case Kind::need:
        case Kind::no_credit:
        case Kind::reclaim:
        case Kind::full:
        case Kind::waive: return on_credit(wire::parse<wire::Credit>(head));
        case Kind::reply: return session_.replies.on_reply(head);
        case Kind::recall:
            if (session_.leases.borrower.on_recall(wire::parse<wire::AboutLease>(head)))
                session_.transfers.on_recall();
            return;
        case Kind::close:
            return session_.on_close((wire::parse<wire::Close>(head).flags & wire::Close::withdrawn) != 0);
        case Kind::close_ack: return session_.on_close_ack();
        case Kind::grant:
            if (const auto grant = wire::parse<wire::Grant>(head);
                (grant.flags & wire::Grant::of_message) != 0)
                return read_lent_message(session_, grant);
            [[fallthrough]];
        default: return session_.leases.on_control(kind_, head);
    }
}

void Dispatcher::on_credit(const wire::Credit& frame) {
    const auto [outgoing, incoming] = windows_of(frame.lane);
    if (kind_ == Kind::full) {
        wire::require(session_.outbox.peer_has(wire::rpc_lanes), "there is no such kind of frame");
        return outgoing.on_full(frame.amount);
    }
    if (kind_ == Kind::credit) return outgoing.on_credit(frame.amount);
    if (kind_ == Kind::need) {
        incoming.on_need(frame.amount, frame.closing != 0);
        return session_.leases.lender.drop_stale_notifications();
    }
    if (kind_ == Kind::reclaim) return outgoing.on_reclaim();
    if (kind_ == Kind::waive) return incoming.on_waive(frame.amount);

    wire::require(session_.closed_here(), "credit was refused to an end that is not closing");
    outgoing.on_refusal();
    const Error error =
        session_.error(Errc::closed, "the peer had too much unread to take this before the close");
    if (frame.lane == wire::Lane::notifications) return session_.transfers.fail_waiting(error);
    if (frame.lane == wire::Lane::offers) return session_.leases.lender.fail_waiting(error);
    session_.messages.sender.fail_waiting(frame.lane, error);
}

std::pair<SendWindow&, ReceiveWindow&> Dispatcher::windows_of(wire::Lane lane) {
    Lender& lender = session_.leases.lender;
    if (lane == wire::Lane::notifications)
        return {session_.transfers.notification_window, lender.notification_window};
    if (lane == wire::Lane::offers) return {lender.offer_window, session_.leases.borrower.offer_window};
    wire::require(lane == wire::Lane::messages ||
                      (wire::carries_messages(lane) && session_.outbox.peer_has(wire::rpc_lanes)),
                  "there is no such lane");
    return {session_.messages.sender.window(lane), session_.messages.receiver.window(lane)};
}

void Dispatcher::on_immediate(std::uint32_t value) {
    guarded([&] {
        if (session_.hears(Kind::write)) session_.leases.responder.on_immediate(value);
    });
}

void Dispatcher::on_room() { session_.pump(); }

void Dispatcher::on_link_lost(const Error& error) { session_.on_link_lost(error); }

}  // namespace belay::detail
