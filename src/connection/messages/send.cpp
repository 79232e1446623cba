#include "connection/messages/send.hpp"

#include "connection/context.hpp"
#include "connection/leases/lender.hpp"
#include "connection/staging/staged_message.hpp"

namespace belay::detail {

Send::Send(Context& context, OperationState& operation, std::span<Buffer> gather, std::size_t size, Tag tag,
           SendLane& lane, std::size_t* bytes_copied)
    : Work(context, operation),
      lane(lane),
      size(size),
      unsent(size),
      several_parts_(gather.size() > 1 ? gather.size() : 0),
      parts_(gather.size() > 1 ? several_parts_.data() : &only_part_, gather.size()),
      head_{.lane = lane.window.lane(), .tag = tag.value, .size = size},
      bytes_copied_(bytes_copied) {
    std::size_t count = 0;
    for (Buffer& part : gather) {
        if (part.size() > 0) parts_[count++].hold(std::move(part), false);
    }
    parts_ = parts_.first(count);
    part_ = parts_.begin();
    if (std::ranges::any_of(parts_, [](const Claim& part) { return is_on_gpu(part.buffer()); })) stage();
    if (bytes_copied_ != nullptr) *bytes_copied_ += size;
}

[[gnu::flatten]] Send::~Send() = default;

bool Send::produced() const noexcept { return !staged_ || staged_->memory.produced(); }

bool Send::borrowed() const noexcept {
    return staged_ ? staged_->borrowed() : context().outbox.borrowed(this);
}

bool Send::send_frame() {
    if (staged_) return send_staged_frame();
    std::array<Piece, max_pieces> pieces;
    std::size_t count = 0;
    for (std::size_t room = context().outbox.limits().max_payload;
         room > 0 && unsent > 0 && count < pieces.size();) {
        const Bytes rest = host_bytes(part_->buffer()).subspan(offset_);
        const std::size_t length = std::min(rest.size(), room);
        // Later messages may rely on this one, or half of it may be gone, so this ends the connection.
        if (!region_of(part_->buffer()).backs(rest.first(length))) truncated_file().raise();
        pieces[count++] = {rest.data(), length};
        room -= length;
        unsent -= length;
        offset_ = length == rest.size() ? 0 : offset_ + length;
        if (offset_ == 0) ++part_;
    }
    context().outbox.send(next_head(), {pieces.data(), count}, this);
    start();
    return true;
}

bool Send::try_land() {
    if (whole() == nullptr || size <= Message::small_capacity) return false;
    const wire::WholeMessage head{.lane = head_.lane, .tag = head_.tag};
    if (!is_backed(*whole()) || !context().outbox.try_land(bytes_of(head), host_bytes(*whole())))
        return false;
    unsent = 0;
    start();
    return true;
}

bool Send::try_lend(Lender& lender) {
    if (whole() == nullptr) return false;
    lease_ = lender.lend_message(*whole());
    if (!lease_) return false;
    lease_->message = this;
    head_.flags = wire::Message::lent;
    context().outbox.send(next_head());
    start();
    return true;
}

bool Send::is_lent() noexcept {
    if (lease_ && lease_->message == nullptr) {
        lease_ = {};
        unsent = size;
    }
    return static_cast<bool>(lease_);
}

bool Send::try_grant() {
    if (unsent == 0 || !lease_->usable() || !lease_->ready() || !context().outbox.ready()) return false;
    unsent = 0;
    lease_->grant(wire::Grant::of_message);
    return true;
}

bool Send::interrupt(const Error& error) noexcept {
    if (staged_ && !staged_->memory.let_go()) {
        leave_queue();
        staged_->interruption = error;
        return true;
    }
    if (!is_lent()) return Work::interrupt(error);
    lease_->message_interrupted = true;
    return !lease_->released();
}

void Send::stage() {
    staged_ = std::make_unique<StagedMessage>(context(), static_cast<Runnable&>(*this));
    for (const Claim& part : parts_) staged_->add(part.buffer());
}

ConstBytes Send::next_head() noexcept {
    static constexpr wire::MessagePart later;
    return std::exchange(head_sent_, true) ? bytes_of(later) : bytes_of(head_);
}

bool Send::send_staged_frame() {
    start();
    Download& download = staged_->download();
    // The peer has been promised this message, so this ends the connection.
    if (const Error* error = staged_->memory.error()) error->raise();
    const std::size_t ready = download.ready();
    if (ready == 0) return false;
    download.send(next_head(), ready);
    unsent -= ready;
    return true;
}

void Send::run() {
    context().pump_soon();
    if (staged_->interruption && staged_->memory.let_go()) return fail(*staged_->interruption);
    if (!produced() && staged_->memory.error() != nullptr) fail(*staged_->memory.error());
}

void Send::abandon() noexcept {
    for (Claim& part : parts_) part.abandon();
}

[[gnu::flatten]] void Send::let_go() noexcept {
    if (lease_ && lease_->released()) count_sent(context().counters, size);
    lease_ = {};
    staged_.reset();
    Runnable::unlink();
    context().outbox.reclaim(this);
    for (Claim& part : std::exchange(parts_, {})) {
        Buffer memory = part.release();
        context().host().discard_in_bulk(memory);
        context().host().discard(std::move(memory));
    }
    if (bytes_copied_ != nullptr) *bytes_copied_ -= size;
}

}  // namespace belay::detail
