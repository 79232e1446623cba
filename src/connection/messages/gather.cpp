// Sending many queued messages in one call, straight from their Buffers.
#include "connection/context.hpp"
#include "connection/messages/sender.hpp"

namespace belay::detail {

namespace {

// Copying a smaller message costs less than keeping it, and a larger one fills packets by itself.
constexpr std::size_t smallest_gathered = 10 * kibibyte, largest_gathered = 128 * kibibyte;

// Returns those that the link took.
std::span<SendOperation*> give_to_link(Outbox& outbox, std::span<SendOperation*> sends) try {
    std::array<GatheredFrame, max_gathered_frames> frames;
    for (std::size_t at = 0; at < sends.size(); ++at) frames[at] = sends[at]->as_frame();
    return sends.first(outbox.send_gathered({frames.data(), sends.size()}));
} catch (...) {
    for (Send* send : sends) send->start();  // The connection ends, and any of them may have gone.
    throw;
}

}  // namespace

bool MessageSender::can_gather(const Buffer& message) const noexcept {
    const std::size_t largest =
        std::min({largest_gathered, max_size_, context_.outbox.limits().max_gathered_bytes / 2});
    return message.size() >= smallest_gathered && message.size() <= largest && region_of(message).ordinary();
}

// Deferring begins only where the link would have held the message back in a batch anyway.
[[gnu::flatten]] Operation<void> MessageSender::send_in_run(Buffer& message, Tag tag) {
    const Outbox& outbox = context_.outbox;
    const bool defers = runs_.begin_send(message.size()) && !storage_of(message).has_abandoned_work() &&
                        (runs_.has_deferred() || (queue_.empty() && outbox.ready() && outbox.in_burst()));
    Operation<void> sending = defers ? defer(message, tag) : send_or_enqueue(message, tag);
    runs_.end_send();
    return sending;
}

Operation<void> MessageSender::defer(Buffer& message, Tag tag) {
    const std::size_t size = message.size();
    auto send = make_ref<SendOperation>(context_.host(), context_, std::span(&message, 1), size, tag,
                                        lanes_.front(), nullptr);
    queue_.push_back(*send);
    idle_ = false;
    auto& [sends, bytes] = runs_.deferred;
    ++sends;
    bytes += size;
    const bool room_for_another = sends < max_gathered_frames && context_.accepts_work(2) &&
                                  bytes + size <= context_.outbox.limits().max_gathered_bytes;
    if (!room_for_another) return context_.submit(std::move(send));
    context_.workload.add(*send);
    // The first lets the caller resume sooner, but only the second is sure to run before the loop returns.
    context_.pump_soon();
    context_.host().before_sleep(send_deferred_);
    return submitted(std::move(send));
}

// Returns false unless the queue starts with several messages that suit.
[[gnu::flatten]] bool MessageSender::try_gather() {
    runs_.deferred = {};
    send_deferred_.unlink();
    SendLane& lane = lanes_.front();
    const bool none_parked =
        std::ranges::all_of(lanes_, [](const SendLane& each) { return each.parked.empty(); });
    if (!current_.empty() || !none_parked || !context_.outbox.ready()) return false;
    std::array<SendOperation*, max_gathered_frames> sends;
    std::size_t count = 0, bytes = 0;
    for (Work& work : queue_) {
        auto& send = static_cast<SendOperation&>(work);
        bytes += send.size;
        const bool suits = &send.lane == &lane && send.whole() != nullptr && can_gather(*send.whole());
        const bool has_room = count < sends.size() && bytes <= context_.outbox.limits().max_gathered_bytes;
        if (!suits || !has_room || !lane.window.covers(bytes)) break;
        sends[count++] = &send;
    }
    if (count < 2) return false;

    const std::span taken = give_to_link(context_.outbox, {sends.data(), count});
    // So much copying has emptied the cache.
    for (const SendOperation* send : taken) prefetch_bytes<sizeof(SendOperation)>(send);
    for (Send* send : taken) {
        lane.window.take(send->size);
        count_sent(context_.counters, send->size);
        send->succeed();
    }
    return true;
}

}  // namespace belay::detail
