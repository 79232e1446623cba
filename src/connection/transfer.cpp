#include "connection/transfer.hpp"

#include "connection/session.hpp"

namespace belay::detail {

namespace {

// The owner answers in order, so these bound how long a long read holds up other replies, and a cancel.
constexpr std::size_t frames_per_read_request = 4;
constexpr std::size_t read_requests_awaited = 4;

}  // namespace

Transfer::Transfer(Session& session, OperationState& operation, const TransferPlan& plan, Buffer local)
    : OneSided(session, operation, plan.verb),
      notification_(plan.notification),
      operand_(plan.operand),
      desired_(plan.desired) {
    const std::size_t most = plan.segments.size();
    if (most > 1) many_segments_.resize(2 * most);
    const std::span<Range> ranges = most > 1 ? std::span<Range>(many_segments_) : one_segment_;
    std::size_t count = 0;
    for (const Segment& segment : plan.segments) {
        if (segment.size == 0) continue;
        ranges[count] = {segment.local_offset, segment.size};
        ranges[most + count++] = {plan.region_offset + segment.remote_offset, segment.size};
        size_ += segment.size;
    }
    local_ = filling_ = Scatter(ranges.first(count));
    remote_ = Scatter(ranges.subspan(most, count));
    if (local) claim_.hold(std::move(local), verb_ == Verb::read, ranges.first(count));
    use(*plan.region);
}

bool Transfer::step() {
    if (pointless() || error_) {
        // What has been sent may yet land, so the memory stays held until the owner says that it is through.
        if (unanswered_frames_ && !session().requester.ready()) return false;
        halt(session().error(Errc::revoked));
        return true;
    }
    if (Import* target = region_->import_for(verb_)) return post_piece(*target);
    if (!session().requester.ready()) return false;
    // An earlier native write, which may be abandoned at any moment, must not land on top of this one.
    if (verb_ != Verb::read && session().link().limits().frames_overtake_posts &&
        session().transfers.any_with_device())
        return false;
    if (verb_ != Verb::read && !std::exchange(blocks_native_, true)) ++session().transfers.checked_writes_;
    if (is_atomic(verb_)) return send_atomic();
    return verb_ == Verb::write ? send_write() : send_read();
}

void Transfer::cancel(Errc why) noexcept {
    Work::cancel(why);
    if (region_ && !sending_ && notification_) halt(session().error(why));
}

void Transfer::halt(const Error& error) {
    if (!error_) error_ = error;
    if (std::exchange(unanswered_frames_, false)) {
        expect_reply();
        session().outbox.send(
            bytes_of(wire::Write{.flags = wire::Write::wants_reply, .lease = region_->id()}));
    }
    finish_sending();
}

// ---- The native path

bool Transfer::post_piece(Import& target) {
    Link& link = session().link();
    // An earlier checked write, which may be abandoned at any moment, must not land on top of this one.
    if (verb_ != Verb::read && session().transfers.checked_writes_ > 0) return false;
    if (remote_.done()) {
        finish_sending();
        return true;
    }
    if (!link.can_post()) return false;

    Scatter local = local_;
    Scatter remote = remote_;
    remote.see_through(region_->pages());
    std::array<Extent, max_native_extents> extents;
    std::size_t count = 0;
    std::size_t room = link.limits().max_request_bytes;
    while (!remote.done() && room > 0 && count < link.limits().max_request_extents) {
        const Range run = remote.next(room);
        std::byte* address = is_atomic(verb_) ? nullptr : local_base() + local.next(run.size).offset;
        extents[count++] = {address, run.offset, run.size};
        room -= run.size;
    }

    NativeRequest request{verb_, &target, nullptr, {extents.data(), count}, operand_, desired_};
    if (!is_atomic(verb_)) {
        request.local = &region_of(claim_.buffer());
        try {
            link.make_usable(request);
        } catch (const Exception& exception) {
            halt(exception.error());
            return true;
        }
    }
    if (remote.done()) request.immediate = take_immediate();
    const Posted posted = link.post(request);
    if (posted.status == Posted::revoked) {
        halt(session().error(Errc::revoked));
        return true;
    }
    start();
    if (posted.status == Posted::declined) {
        region_->decline_import();
        return true;
    }

    touched_memory_ = true;
    local_ = filling_ = local;
    remote_ = remote;
    remote_.see_through(nullptr);
    previous_ = posted.previous;
    if (posted.status == Posted::pending) {
        on_posted();
    } else {
        session().transfers.on_copied(link.limits().max_request_bytes - room);
    }
    if (remote_.done()) finish_sending();
    return true;
}

// An immediate has room for the value alone, so a frame names the lease whenever that changes.
std::optional<std::uint32_t> Transfer::take_immediate() {
    Transfers& transfers = session().transfers;
    if (!notification_ || !session().link().limits().has_immediates) return std::nullopt;
    if (session().outbox.ready()) transfers.aim_immediates_at(region_->id());
    if (!session().outbox.ready() || !transfers.take_notification_credit()) return std::nullopt;
    return std::exchange(notification_, std::nullopt);
}

void Transfer::on_native_done(std::uint64_t previous) {
    previous_ = previous;
    on_post_done();
    settle();
}

// ---- The checked path

bool Transfer::send_write() {
    wire::WithRanges<wire::Write> frame;
    std::array<Piece, wire::max_ranges> pieces;
    std::size_t count = 0;
    for (std::size_t room = session().link().limits().max_payload;
         !remote_.done() && room > 0 && !frame.full();) {
        const Range run = remote_.next(room);
        frame.add(run);
        pieces[count++] = {local_base() + local_.next(run.size).offset, run.size};
        room -= run.size;
    }

    wire::Write head{.lease = region_->id()};
    unanswered_frames_ = !remote_.done();
    if (unanswered_frames_) {
        start();
        touched_memory_ = true;
    } else {
        head.flags = wire::Write::wants_reply;
        expect_reply();
        if (notification_ && session().transfers.take_notification_credit()) {
            head.flags |= wire::Write::notifies;
            head.notification = *std::exchange(notification_, std::nullopt);
        }
    }
    session().outbox.send(frame.finish(head), {pieces.data(), count}, this);
    if (remote_.done()) finish_sending();
    return true;
}

bool Transfer::send_read() {
    const std::size_t most = frames_per_read_request * session().link().limits().max_payload;
    if (session().requester.bytes_awaited() >= read_requests_awaited * most) return false;
    wire::WithRanges<wire::AboutLease> frame;
    std::size_t size = 0;
    while (!remote_.done() && size < most && !frame.full()) {
        const Range run = remote_.next(most - size);
        frame.add(run);
        size += run.size;
    }
    expect_reply(size);
    session().outbox.send(frame.finish({.kind = wire::Kind::read, .lease = region_->id()}));
    if (remote_.done()) finish_sending();
    return true;
}

bool Transfer::send_atomic() {
    expect_reply();
    session().outbox.send(bytes_of(wire::Atomic{.verb = verb_,
                                                .lease = region_->id(),
                                                .offset = remote_.next(size_).offset,
                                                .operand = operand_,
                                                .desired = desired_}));
    finish_sending();
    return true;
}

void Transfer::expect_reply(std::size_t read_size) {
    start();
    ++replies_pending_;
    session().requester.expect_reply(*this, read_size);
}

Placement Transfer::read_destination() noexcept {
    if (error_ || cancelled()) return {};
    touched_memory_ = true;
    return {local_base(), &filling_};
}

void Transfer::on_reply(const Error* error, std::uint64_t value) {
    --replies_pending_;
    if (error != nullptr && !error_) error_ = *error;
    if (error == nullptr || (verb_ == Verb::write && value != 0)) touched_memory_ = true;
    previous_ = value;
    settle();
}

// ---- Its end

void Transfer::send_notification() {
    // A native write needs nothing from the owner, not even to succeed.
    const bool checked = region_->import_for(verb_) == nullptr;
    const wire::Write head{.flags = wire::Write::notifies | (checked ? wire::Write::wants_reply : 0U),
                           .lease = region_->id(),
                           .notification = std::exchange(notification_, std::nullopt).value_or(0)};
    if (checked) expect_reply();
    session().outbox.send(bytes_of(head));
    finish_sending();
}

void Transfer::finish_sending() {
    sending_ = false;
    leave_lane();
    const bool deferred = notification_ && !error_;
    if (deferred != std::exchange(notification_deferred_, deferred)) {
        session().transfers.deferred_notifications_ += deferred ? 1 : -1;
    }
    settle();
}

void Transfer::settle() {
    if (sending_ || replies_pending_ > 0 || with_device()) return;
    Transfers& transfers = session().transfers;
    if (std::exchange(blocks_native_, false)) --transfers.checked_writes_;
    if (!error_ && notification_ && pointless()) error_ = session().error(Errc::revoked);
    if (error_) return fail(*error_, touched_memory_ ? Effect::unknown : Effect::none);
    if (notification_) return transfers.queue_notification(*this);
    complete(previous_);
}

void Transfer::let_go() noexcept {
    Transfers& transfers = session().transfers;
    if (std::exchange(blocks_native_, false)) --transfers.checked_writes_;
    if (std::exchange(notification_deferred_, false)) --transfers.deferred_notifications_;
    session().outbox.reclaim(this);
    OneSided::let_go();
    many_segments_ = RecycledVector<Range>();
}

}  // namespace belay::detail
