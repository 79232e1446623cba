#include "connection/transfers/transfer.hpp"

#include "connection/context.hpp"
#include "connection/transfers/transfers.hpp"

namespace belay::detail {

namespace {

// The owner answers in order, so these bound how long a long read holds up other replies, and a cancel.
constexpr std::size_t frames_per_read_request = 4;
constexpr std::size_t read_requests_awaited = 4;

}  // namespace

Transfer::Transfer(Context& context, OperationState& operation, Transfers& transfers,
                   const TransferPlan& plan, SegmentList segments, Buffer local)
    : Work(context, operation),
      transfers_(transfers),
      lease_(plan.lease),
      verb_(plan.verb),
      segments_(std::move(segments)),
      filling_(segments_.local_ranges()),
      notification_(plan.notification),
      operand_(plan.operand),
      desired_(plan.desired),
      counted_(plan.counted) {
    if (local) {
        rail_reaches_ = key() != nullptr && transfers.rails_.traits().joins(region_of(local), *key());
        if (is_on_gpu(local)) {
            staged_ =
                std::make_unique<StagedMemory>(context, range_of(local).start, static_cast<Runnable&>(*this));
            staged_->add(local);
        }
        if (region_of(local).may_shrink()) local_reach_ = filling_.reach(SIZE_MAX);
        claim_.hold(std::move(local), verb_ == Verb::read, segments_.local_ranges());
    }
    if (plan.partly_moved) on_moved();
    lease_->on_transfer();
}

Transfer::~Transfer() { transfers_.destroying_.fetch_beyond(this); }

bool Transfer::step() {
    if (pointless() || error_ || !memory_is_sound()) {
        // What has been sent may yet land, so the transfer lasts until the owner says that it is through.
        if (unanswered_frames_ && !context().replies.ready()) return false;
        halt(lease_->end_error());
        return true;
    }
    if (staged_ && !staged_->produced()) return false;
    if (const RemoteKey* const remote_key = key()) return post_pieces(*remote_key);
    if (!context().replies.ready()) return false;
    if (verb_ != Verb::read && !holds_rail_back_) {
        holds_rail_back_ = transfers_.rails_.begin_checked_write();
        if (!holds_rail_back_) return false;
    }
    if (is_atomic(verb_)) return send_atomic();
    return verb_ == Verb::write ? send_write() : send_read();
}

void Transfer::cancel(Errc why) noexcept {
    Work::cancel(why);
    if (lease_ && !sending_ && notification_) halt(context().error(why));
    if (claim_.buffer()) context().host().schedule(*this);
}

void Transfer::run() {
    if (cancelled() && !device_has_memory()) release_memory();
    if (!staged_) return;
    context().pump_soon();
    if (std::exchange(awaits_gpu_, false)) settle();
}

void Transfer::release_memory() noexcept {
    if (verb_ == Verb::read) flush_nic_writes();
    download_.reset();
    context().outbox.reclaim(this);
    context().host().discard(claim_.release());
}

void Transfer::flush_nic_writes() noexcept {
    if (std::exchange(unflushed_, false)) staged_->flush_nic_writes();
}

bool Transfer::memory_is_sound() noexcept {
    if (staged_ && staged_->error() != nullptr) {
        error_ = *staged_->error();
    } else if (claim_.buffer() && !is_backed(claim_.buffer(), local_reach_)) {
        error_ = truncated_file();
    }
    return !error_;
}

void Transfer::prefetch_data() const noexcept {
    if (verb_ != Verb::write || staged_ || all_sent()) return;
    SegmentList::Position position = sent_;
    __builtin_prefetch(opaque_pointer(segments_.next(position, 1).local));
}

bool Transfer::halt_if_pointless() {
    if (!pointless()) return false;
    halt(lease_->end_error());
    return true;
}

void Transfer::halt(const Error& error) {
    if (!error_) error_ = error;
    if (std::exchange(unanswered_frames_, false)) {
        expect_reply();
        context().outbox.send(
            bytes_of(wire::Write{.flags = wire::Write::wants_reply, .lease = lease_->id()}));
    }
    finish_sending();
}

bool Transfer::interrupt(const Error& error) noexcept {
    if (!device_has_memory()) return Work::interrupt(error);
    // The device can finish without the peer's worker, if nothing is left to send or to hear.
    const bool unfinished =
        sending_ || notification_ || replies_pending_ > 0 || (unflushed_ && verb_ == Verb::write);
    replies_pending_ = 0;
    unanswered_frames_ = false;
    if (unfinished) halt(error);
    return unfinished;
}

void Transfer::on_moved() noexcept {
    start();
    touched_memory_ = true;
}

// ---- The native path

// Pieces that the rail merely queues take little time, so they need not take turns with other senders.
// Returns false once it has to wait, whether or not it has posted any.
bool Transfer::post_pieces(const RemoteKey& key) {
    RailSet& rails = transfers_.rails_;
    if (!rails.has_room(verb_)) return false;
    while (!all_sent()) {
        const Posted posted =
            rails.has_room(verb_) && !rails.rail_is_full() ? post_piece(key) : Posted::later;
        if (posted == Posted::later) return false;
        if (posted != Posted::pending && (posted != Posted::done || !all_sent())) return true;
    }
    finish_sending();
    return true;
}

// Unless it returns `pending`, `done` or `later`, the transfer may be gone.
Posted Transfer::post_piece(const RemoteKey& key) {
    RailSet& rails = transfers_.rails_;
    SegmentList::Position sent = sent_;
    std::array<Extent, max_extents> spare;
    Region* const region = is_atomic(verb_) ? nullptr : &region_of(claim_.buffer());
    const std::size_t most = region != nullptr ? rails.traits().max_bytes_from(*region) : segments_.size();
    std::size_t room = most;
    const std::span<const Extent> extents =
        segments_.take(sent, room, lease_->pages(), {spare.data(), rails.traits().max_request_extents});

    const RailRequest request{verb_,
                              &key,
                              region,
                              extents,
                              operand_,
                              desired_,
                              segments_.is_end(sent) ? immediate() : std::nullopt,
                              posted_,
                              segments_.size()};
    Posted posted{};
    try {
        posted = rails.post(request, most - room);
    } catch (const Exception& exception) {
        on_registration_failed(exception.error());
        return Posted::declined;
    }
    switch (posted) {
        case Posted::unregistered: transfers_.register_slowly(claim_.buffer()); [[fallthrough]];
        case Posted::later: return Posted::later;
        case Posted::revoked: halt(lease_->end_error()); return posted;
        case Posted::interrupted: on_moved(); [[fallthrough]];
        case Posted::declined: lease_->decline_key(); return posted;
        case Posted::done:
            previous_ = rails.next().previous;
            transfers_.on_copied(rails.next().size);
            break;
        case Posted::pending:
            rails.add(rails.next(), RailSet::Record::piece, this);
            ++posts_pending_;
            lease_->on_post();
            posted_ = true;
            unflushed_ = verb_ == Verb::write
                             ? lease_->needs_flush()
                             : staged_ && rails.traits().gpu_path == RailTraits::GpuPath::nic;
    }

    on_moved();
    if (request.immediate && transfers_.notification_window.try_take(wire::item_cost)) notification_.reset();
    sent_ = sent;
    if (verb_ == Verb::read) filling_ = segments_.local_from(sent_);
    return posted;
}

void Transfer::on_registration_failed(const Error& error) {
    rail_reaches_ = error.code() != Errc::unsupported || !local();
    if (rail_reaches_) halt(error);
}

// Returns the notification if it can go with the last piece.
std::optional<std::uint32_t> Transfer::immediate() {
    if (!notification_ || !transfers_.rails_.traits().has_immediates || lease_->needs_flush())
        return std::nullopt;
    if (context().outbox.ready()) transfers_.aim_immediates_at(lease_->id());
    return context().outbox.ready() && transfers_.may_notify_now() ? notification_ : std::nullopt;
}

void Transfer::on_piece_done(const Error* error, std::uint64_t previous) {
    --posts_pending_;
    lease_->on_post_done();
    previous_ = previous;
    if (cancelled() && !device_has_memory()) release_memory();
    // What the rail says about the lease is more exact than the end of the connection that it caused.
    if (error != nullptr && (!error_ || error->code() == Errc::revoked)) error_ = *error;
    if (error != nullptr && sending_) return finish_sending();
    settle();
}

// ---- The checked path

bool Transfer::send_write() {
    std::size_t most = context().outbox.limits().max_payload;
    if (staged_ && !all_sent()) {
        begin_download();
        // The link would otherwise stand idle between this transfer and the next.
        if (Transfer* next = transfers_.queue_.behind(1)) next->begin_download();
        most = download_->ready();
        if (most == 0) return staged_->error() != nullptr;
    }

    wire::WithRanges<wire::Write> frame;
    std::array<Piece, wire::max_ranges> pieces;
    std::size_t count = 0, size = 0;
    while (!all_sent() && size < most && !frame.full()) {
        const Extent run = segments_.next(sent_, most - size);
        frame.add({run.remote, run.size});
        if (!staged_)
            pieces[count++] = {region_of(local()).host_bytes({run.local, run.size}).data(), run.size};
        size += run.size;
    }

    wire::Write head{.lease = lease_->id()};
    unanswered_frames_ = !all_sent();
    if (unanswered_frames_) {
        on_moved();
    } else {
        head.flags = wire::Write::wants_reply;
        expect_reply();
        if (notification_ && transfers_.may_notify_now() &&
            transfers_.notification_window.try_take(wire::item_cost)) {
            head.flags |= wire::Write::notifies;
            head.notification = *std::exchange(notification_, std::nullopt);
        }
    }
    if (download_) {
        download_->send(frame.finish(head), size);
    } else {
        context().outbox.send(frame.finish(head), {pieces.data(), count}, this);
    }
    if (all_sent()) finish_sending();
    return true;
}

void Transfer::begin_download() {
    if (download_ || !staged_ || !staged_->produced() || verb_ != Verb::write || all_sent() || pointless() ||
        key() != nullptr)
        return;
    start();
    download_ = std::make_unique<Download>(*staged_, segments_.local_from(sent_));
}

bool Transfer::send_read() {
    const std::size_t most = frames_per_read_request * context().outbox.limits().max_payload;
    if (context().replies.bytes_awaited() >= read_requests_awaited * most) return false;
    wire::WithRanges<wire::AboutLease> frame;
    std::size_t size = 0;
    while (!all_sent() && size < most && !frame.full()) {
        const Extent run = segments_.next(sent_, most - size);
        frame.add({run.remote, run.size});
        size += run.size;
    }
    expect_reply(size);
    context().outbox.send(frame.finish({.kind = wire::Kind::read, .lease = lease_->id()}));
    if (all_sent()) finish_sending();
    return true;
}

bool Transfer::send_atomic() {
    expect_reply();
    context().outbox.send(bytes_of(wire::Atomic{.verb = verb_,
                                                .lease = lease_->id(),
                                                .offset = segments_.next(sent_, segments_.size()).remote,
                                                .operand = operand_,
                                                .desired = desired_}));
    finish_sending();
    return true;
}

void Transfer::expect_reply(std::size_t read_size) {
    start();
    ++replies_pending_;
    context().replies.expect_reply(*this, read_size);
}

Placement Transfer::read_destination(bool probe) noexcept {
    if (error_ || cancelled() || (probe && !memory_is_sound())) return {};
    touched_memory_ = true;
    return {staged_ ? nullptr : local_base(), &filling_, staged_.get()};
}

void Transfer::on_reply(const Error* error, std::uint64_t value) {
    transfers_.replying_.fetch_beyond(this);
    --replies_pending_;
    if (error != nullptr && !error_) error_ = error->code() == Errc::revoked ? lease_->end_error() : *error;
    if (error == nullptr || (verb_ == Verb::write && value != 0)) touched_memory_ = true;
    previous_ = value;
    if (staged_) staged_->let_go();
    settle();
}

// ---- Its end

void Transfer::send_notification() {
    // A native write needs nothing from the owner, not even to succeed.
    const bool checked = key() == nullptr;
    const wire::Write head{.flags = wire::Write::notifies | (checked ? wire::Write::wants_reply : 0U),
                           .lease = lease_->id(),
                           .notification = std::exchange(notification_, std::nullopt).value_or(0)};
    if (checked) expect_reply();
    context().outbox.send(bytes_of(head));
    finish_sending();
}

void Transfer::send_flush() {
    unflushed_ = false;
    leave_queue();
    expect_reply();
    context().outbox.send(bytes_of(wire::Write{.flags = wire::Write::wants_reply, .lease = lease_->id()}));
}

void Transfer::finish_sending() {
    sending_ = false;
    leave_queue();
    const bool deferred = notification_ && !error_;
    if (deferred != std::exchange(notification_deferred_, deferred))
        deferred ? ++transfers_.deferred_notifications_ : --transfers_.deferred_notifications_;
    settle();
}

void Transfer::settle() {
    if (sending_ || replies_pending_ > 0 || posts_pending_ > 0) return;
    if (std::exchange(holds_rail_back_, false)) transfers_.rails_.end_checked_write();
    if (staged_) {
        awaits_gpu_ = !staged_->let_go();
        if (awaits_gpu_) return;
        if (verb_ == Verb::read) flush_nic_writes();
        if (!error_ && staged_->error() != nullptr) error_ = *staged_->error();
    }
    if (!error_ && unflushed_) return transfers_.flushes_.push_back(*this);
    if (!error_ && notification_ && pointless()) error_ = lease_->end_error();
    if (error_) return fail(*error_, touched_memory_ ? Effect::unknown : Effect::none);
    if (notification_) return transfers_.notifications_.push_back(*this);
    if (!cancelled() && counted_) transfers_.count(verb_, segments_.size());
    is_atomic(verb_) ? succeed<std::uint64_t>(previous_) : succeed();
}

void Transfer::let_go() noexcept {
    if (std::exchange(holds_rail_back_, false)) transfers_.rails_.end_checked_write();
    if (std::exchange(notification_deferred_, false)) --transfers_.deferred_notifications_;
    release_memory();
    staged_.reset();
    Runnable::unlink();
    std::exchange(lease_, {})->on_transfer_done();
    segments_ = {};
}

}  // namespace belay::detail
