#include "connection/messages/sender.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "connection/leases/lender.hpp"
#include "connection/staging/staged_message.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail {

namespace {

void count_sent(Counters& counters, std::size_t size) noexcept {
    ++counters.messages_sent;
    counters.bytes_sent += size;
}

}  // namespace

class MessageSender::Send : public Work, Runnable {
public:
    /// If the library made the buffers as a copy, `bytes_copied` counts them for as long as they are held.
    Send(Context& context, OperationState& operation, std::span<Buffer> gather, std::size_t size, Tag tag,
         Lane& lane, std::size_t* bytes_copied)
        : Work(context, operation),
          lane(lane),
          size(size),
          unsent(size),
          head_{.lane = lane.window.lane(), .tag = tag.value, .size = size},
          bytes_copied_(bytes_copied) {
        for (Buffer& part : gather) {
            if (part.size() > 0) parts_.emplace_back().hold(std::move(part), false);
        }
        part_ = parts_.begin();
        if (std::ranges::any_of(parts_, is_on_gpu, &Claim::buffer)) stage();
        if (bytes_copied_ != nullptr) *bytes_copied_ += size;
    }

    /// Whether the kernels that fill it are over.
    bool produced() const noexcept { return !staged_ || staged_->memory.produced(); }
    bool borrowed() const noexcept { return staged_ ? staged_->borrowed() : context().outbox.borrowed(this); }

    /// Returns false if it has to wait for the GPU.
    bool send_frame() {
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

    /// Returns false if the message has to go in frames.
    bool try_land() {
        if (parts_.size() != 1 || staged_ || size <= Message::small_capacity) return false;
        const Buffer& whole = parts_.front().buffer();
        const wire::WholeMessage head{.lane = head_.lane, .tag = head_.tag};
        if (!is_backed(whole) || !context().outbox.try_land(bytes_of(head), host_bytes(whole))) return false;
        unsent = 0;
        start();
        return true;
    }

    /// Returns false if the message has to be copied. If not, the lease's fence ends the work.
    bool try_lend(Lender& lender) {
        if (parts_.size() != 1 || staged_) return false;
        lease_ = lender.lend_message(parts_.front().buffer());
        if (!lease_) return false;
        lease_->message = this;
        head_.flags = wire::Message::lent;
        context().outbox.send(next_head());
        start();
        return true;
    }
    /// It turns false if the peer declines the lease.
    bool is_lent() noexcept {
        if (lease_ && lease_->message == nullptr) {
            lease_ = {};
            unsent = size;
        }
        return static_cast<bool>(lease_);
    }
    bool try_grant() {
        if (unsent == 0 || !lease_->usable() || !lease_->ready() || !context().outbox.ready()) return false;
        unsent = 0;
        lease_->grant(wire::Grant::of_message);
        return true;
    }

    bool interrupt(const Error& error) noexcept override {
        if (staged_ && !staged_->memory.let_go()) {
            leave_queue();
            staged_->interruption = error;
            return true;
        }
        if (!is_lent()) return Work::interrupt(error);
        lease_->message_interrupted = true;
        return !lease_->released();
    }
    bool moves_data() const noexcept override { return true; }
    std::size_t bytes_held() const noexcept override { return cancelled() || detached() ? size : 0; }

    Lane& lane;
    std::size_t size;
    std::size_t unsent;

private:
    using Parts = std::list<Claim, RecyclingAllocator<Claim>>;

    BELAY_RARE void stage() {
        staged_ = std::make_unique<StagedMessage>(context(), static_cast<Runnable&>(*this));
        for (const Claim& part : parts_) staged_->add(part.buffer());
    }
    ConstBytes next_head() noexcept {
        static constexpr wire::MessagePart later;
        return std::exchange(head_sent_, true) ? bytes_of(later) : bytes_of(head_);
    }
    bool send_staged_frame() {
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
    void run() override {
        context().pump_soon();
        if (staged_->interruption && staged_->memory.let_go()) return fail(*staged_->interruption);
        if (!produced() && staged_->memory.error() != nullptr) fail(*staged_->memory.error());
    }

    void abandon() noexcept override {
        for (Claim& part : parts_) part.abandon();
    }
    void let_go() noexcept override {
        if (lease_ && lease_->released()) count_sent(context().counters, size);
        lease_ = {};
        staged_.reset();
        Runnable::unlink();
        context().outbox.reclaim(this);
        for (Claim& part : parts_) context().host().discard(part.release());
        if (bytes_copied_ != nullptr) *bytes_copied_ -= size;
    }

    Ref<OwnedLease> lease_;
    Parts parts_;
    Parts::iterator part_;
    std::size_t offset_ = 0;
    std::unique_ptr<StagedMessage> staged_;  // It is null for host memory.
    wire::Message head_;
    bool head_sent_ = false;
    std::size_t* bytes_copied_;
};

MessageSender::MessageSender(Context& context, std::size_t credit, std::size_t max_size) noexcept
    : context_(context),
      max_size_(std::min(max_size, context.host().options().max_message_size)),
      max_size_at_once_(std::min(max_size_, std::max(context.outbox.limits().max_copied_payload,
                                                     context.outbox.limits().max_landed_payload))),
      lanes_{{{{wire::Lane::messages, credit, context.outbox, context.counters}},
              {{wire::Lane::calls, credit, context.outbox, context.counters}},
              {{wire::Lane::answers, credit, context.outbox, context.counters}}}} {}

MessageSender::Lane& MessageSender::lane_for(wire::Lane lane) noexcept {
    const bool own = lane != wire::Lane::messages && context_.outbox.peer_has(wire::rpc_lanes);
    return lanes_[own ? wire::message_lane_index(lane) : 0];
}

void MessageSender::send_small(ConstBytes contents, Tag tag) {
    Lane& lane = lanes_.front();
    lane.window.take(wire::item_cost);
    lane.head.tag = tag.value;
    count_sent(context_.counters, contents.size());
    context_.outbox.send_copied(bytes_of(lane.head), contents);
}

Operation<void> MessageSender::send(ConstBytes contents, Tag tag, wire::Lane lane) {
    return send_at_once(contents, tag, lane) ? succeeded<void>(context_.host())
                                             : send_copy(contents, tag, lane);
}

bool MessageSender::try_send(const Buffer& message, Tag tag) {
    if (!message || !region_of(message).ordinary() || storage_of(message).has_abandoned_work()) return false;
    const ConstBytes contents(static_cast<std::byte*>(opaque_pointer(range_of(message).start)),
                              message.size());
    if (can_send_small(contents.size())) {
        send_small(contents, tag);
        return true;
    }
    Lane& lane = lanes_.front();
    const std::size_t size = contents.size(), cost = wire::message_cost(size);
    if (size <= Message::small_capacity || size > max_size_at_once_ || !idle_ || !lane.window.covers(cost))
        return false;
    lane.head.tag = tag.value;
    if (!context_.outbox.try_land(bytes_of(lane.head), contents)) return false;
    lane.window.take(cost);
    count_sent(context_.counters, size);
    context_.host().spend_on_copy(size);
    return true;
}

Operation<void> MessageSender::send(Buffer& message, Tag tag) {
    const bool sent = message.size() <= max_size_at_once_ && host_refusal(message, false) == nullptr &&
                      is_backed(message) && send_at_once(host_bytes(message), tag, wire::Lane::messages);
    if (!sent) return send({&message, 1}, tag);
    context_.host().discard_in_bulk(message);
    return succeeded<void>(context_.host());
}

Operation<void> MessageSender::send_regardless(ConstBytes contents, Tag tag, wire::Lane lane) {
    return send_at_once(contents, tag, lane) ? succeeded<void>(context_.host())
                                             : enqueue_copy(contents, tag, lane);
}

Operation<void> MessageSender::send_copy(ConstBytes contents, Tag tag, wire::Lane lane) {
    if (contents.size() <= max_size_) check_room_to_copy(contents.size());
    return enqueue_copy(contents, tag, lane);
}

Operation<void> MessageSender::enqueue_copy(ConstBytes contents, Tag tag, wire::Lane lane) {
    if (contents.size() > max_size_) return too_large(contents.size());
    Buffer copy = context_.host().pool().copy(contents);
    return enqueue({&copy, 1}, contents.size(), tag, lane, true);
}

void MessageSender::check_room_to_copy(std::size_t size) {
    if (bytes_copied == 0 || fits(bytes_copied, size, context_.host().options().max_queued_bytes)) return;
    context_.on_limit("Options::max_queued_bytes");
    context_
        .error(Errc::queue_full,
               fmt::format("{} copied bytes are waiting to be sent; await some sends, or raise "
                           "Options::max_queued_bytes",
                           bytes_copied))
        .raise();
}

Operation<void> MessageSender::send(std::span<Buffer> gather, Tag tag) {
    std::size_t size = 0;
    for (const Buffer& part : gather) {
        if (const Error* error = refusal(part, false)) return context_.refuse<void>(*error);
        if (!is_backed(part)) return context_.refuse<void>(truncated_file());
        size += part.size();
        if (size > max_size_) return too_large(size);
    }
    return enqueue(gather, size, tag, wire::Lane::messages, false);
}

[[gnu::flatten]] bool MessageSender::send_at_once(ConstBytes contents, Tag tag, wire::Lane lane) {
    Lane& own = lane_for(lane);
    if (!idle_ && !(current_.empty() && queue_.empty() && own.parked.empty())) return false;
    if (!context_.outbox.ready() || contents.size() > max_size_at_once_) return false;
    const std::size_t cost = wire::message_cost(contents.size());
    if (!own.window.covers(cost)) return false;
    own.head.tag = tag.value;
    if (contents.size() <= Message::small_capacity) {
        context_.outbox.send_copied(bytes_of(own.head), contents);
    } else if (!try_send_larger(bytes_of(own.head), contents)) {
        return false;
    }
    own.window.take(cost);
    count_sent(context_.counters, contents.size());
    return true;
}

bool MessageSender::try_send_larger(ConstBytes head, ConstBytes contents) {
    Outbox& outbox = context_.outbox;
    if (!outbox.try_land(head, contents)) {
        if (contents.size() > outbox.limits().max_copied_payload) return false;
        outbox.send_copied(head, contents);
    }
    context_.host().spend_on_copy(contents.size());
    return true;
}

Operation<void> MessageSender::enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, wire::Lane lane,
                                       bool copied) {
    auto send = make_ref<WorkOperation<void, Send>>(context_.host(), context_, gather, size, tag,
                                                    lane_for(lane), copied ? &bytes_copied : nullptr);
    queue_.push_back(*send);
    idle_ = false;
    return context_.submit(std::move(send));
}

bool MessageSender::step() {
    if (current_.empty() && !begin_next()) {
        rest();
        return false;
    }
    Send& send = current_.front();
    if (send.is_lent()) return send.try_grant();
    if (!send.started() || send.unsent > 0) {
        if (!context_.outbox.ready()) return false;
        if (!send.started() && lender != nullptr && send.try_lend(*lender)) return true;
        if ((send.started() || !send.try_land()) && !send.send_frame()) return false;
        if (send.unsent > 0) return true;
    }
    if (send.borrowed()) return false;
    count_sent(context_.counters, send.size);
    send.succeed();
    return true;
}

bool MessageSender::begin_next() {
    for (Lane& lane : lanes_) {
        if (!lane.parked.empty() && begin(lane.parked.front())) return true;
    }
    while (!queue_.empty()) {
        Send& send = queue_.front();
        if (send.lane.parked.empty()) {
            if (begin(send)) return true;
            if (!send.lane.window.full()) return false;
        }
        send.lane.parked.push_back(send);
    }
    return false;
}

bool MessageSender::begin(Send& send) {
    if (!context_.outbox.ready() || !send.produced()) return false;
    if (!send.lane.window.take_or_ask(wire::message_cost(send.size), context_.closed_here())) return false;
    current_.push_back(send);
    return true;
}

void MessageSender::rest() {
    if (!queue_.empty()) return;
    idle_ = true;
    for (Lane& lane : lanes_) {
        if (lane.parked.empty()) lane.window.on_idle();
        if (!lane.parked.empty() || lane.window.asking()) idle_ = false;
    }
}

void MessageSender::fail_waiting(wire::Lane lane, const Error& error) noexcept {
    const auto give_up = [&](Send& send) {
        if (&send.lane == &lane_for(lane)) context_.give_up(send, error);
    };
    lane_for(lane).parked.for_each(give_up);
    queue_.for_each(give_up);
}

Operation<void> MessageSender::too_large(std::size_t size) const {
    return context_.refuse<void>(
        context_.error(Errc::too_large,
                       fmt::format("a message of {} bytes is over the limit of {}, the least of either end's "
                                   "Options::max_message_size and the peer's memory limits",
                                   size, max_size_)));
}

}  // namespace belay::detail
