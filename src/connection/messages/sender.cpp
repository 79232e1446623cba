#include "connection/messages/sender.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"

namespace belay::detail {

MessageSender::MessageSender(Context& context, std::size_t credit, std::size_t max_size) noexcept
    : context_(context),
      max_size_(std::min(max_size, context.host().options().max_message_size)),
      max_size_at_once_(std::min(max_size_, std::max(context.outbox.limits().max_copied_payload,
                                                     context.outbox.limits().max_landed_payload))),
      max_small_size_(std::min({max_size_, context.outbox.limits().max_copied_payload, wire::item_cost})),
      runs_(context.host()),
      send_deferred_([&context] { context.pump(); }),
      lanes_{{{{wire::Lane::messages, credit, context.outbox, context.counters}},
              {{wire::Lane::calls, credit, context.outbox, context.counters}},
              {{wire::Lane::answers, credit, context.outbox, context.counters}}}} {}

SendLane& MessageSender::lane_for(wire::Lane lane) noexcept {
    const bool own = lane != wire::Lane::messages && context_.outbox.peer_has(wire::rpc_lanes);
    return lanes_[own ? wire::message_lane_index(lane) : 0];
}

void MessageSender::send_small(ConstBytes contents, Tag tag) {
    SendLane& lane = lanes_.front();
    lane.window.take(wire::item_cost);
    lane.head.tag = tag.value;
    count_sent(context_.counters, contents.size());
    context_.outbox.send_copied(bytes_of(lane.head), contents);
}

Operation<void> MessageSender::send(ConstBytes contents, Tag tag, wire::Lane lane) {
    return send_at_once(contents, tag, lane) ? succeeded<void>(context_.host())
                                             : send_copy(contents, tag, lane);
}

bool MessageSender::try_send_larger(ConstBytes contents, Tag tag) {
    SendLane& lane = lanes_.front();
    const std::size_t size = contents.size();
    if (size <= wire::item_cost || size > max_size_at_once_ || !idle_ || !lane.window.covers(size))
        return false;
    lane.head.tag = tag.value;
    if (!context_.outbox.try_land(bytes_of(lane.head), contents)) return false;
    lane.window.take(size);
    count_sent(context_.counters, size);
    context_.host().spend_on_copy(size);
    return true;
}

Operation<void> MessageSender::send(Buffer& message, Tag tag) {
    return can_gather(message) ? send_in_run(message, tag) : send_or_enqueue(message, tag);
}

Operation<void> MessageSender::send_or_enqueue(Buffer& message, Tag tag) {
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
    SendLane& own = lane_for(lane);
    if (!idle_ && !(current_.empty() && queue_.empty() && own.parked.empty())) return false;
    if (!context_.outbox.ready() || contents.size() > max_size_at_once_) return false;
    const std::size_t cost = wire::message_cost(contents.size());
    if (!own.window.covers(cost)) return false;
    own.head.tag = tag.value;
    if (!context_.outbox.try_copy(bytes_of(own.head), contents)) return false;
    context_.host().spend_on_copy(contents.size());
    own.window.take(cost);
    count_sent(context_.counters, contents.size());
    return true;
}

Operation<void> MessageSender::enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, wire::Lane lane,
                                       bool copied) {
    auto send = make_ref<SendOperation>(context_.host(), context_, gather, size, tag, lane_for(lane),
                                        copied ? &bytes_copied : nullptr);
    if (runs_.has_deferred()) runs_.forget();
    queue_.push_back(*send);
    idle_ = false;
    return context_.submit(std::move(send));
}

bool MessageSender::step() {
    if (context_.outbox.limits().max_gathered_bytes > 0 && try_gather()) return true;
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
    for (SendLane& lane : lanes_) {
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
    for (SendLane& lane : lanes_) {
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
