#include "connection/messages/sender.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail {

class MessageSender::Send : public Work {
public:
    /// If the library made the buffers as a copy, `bytes_copied` counts them for as long as they are held.
    Send(Context& context, OperationState& operation, std::span<Buffer> gather, std::size_t size, Tag tag,
         std::size_t* bytes_copied)
        : Work(context, operation), size(size), unsent(size), tag_(tag), bytes_copied_(bytes_copied) {
        for (Buffer& part : gather) {
            if (part.size() > 0) parts_.emplace_back().hold(std::move(part), false);
        }
        part_ = parts_.begin();
        if (bytes_copied_ != nullptr) *bytes_copied_ += size;
    }

    void send_frame() {
        std::array<Piece, max_pieces> pieces;
        std::size_t count = 0;
        for (std::size_t room = context().outbox.limits().max_payload;
             room > 0 && unsent > 0 && count < pieces.size();) {
            const Bytes rest = host_bytes(part_->buffer()).subspan(offset_);
            const std::size_t length = std::min(rest.size(), room);
            pieces[count++] = {rest.data(), length};
            room -= length;
            unsent -= length;
            offset_ = length == rest.size() ? 0 : offset_ + length;
            if (offset_ == 0) ++part_;
        }
        const wire::Message first{.tag = tag_.value, .size = size};
        const wire::MessagePart later;
        context().outbox.send(started() ? bytes_of(later) : bytes_of(first), {pieces.data(), count}, this);
        start();
    }

    bool moves_data() const noexcept override { return true; }
    std::size_t bytes_held() const noexcept override { return cancelled() || detached() ? size : 0; }

    std::size_t size;
    std::size_t unsent;

private:
    using Parts = std::list<Claim, RecyclingAllocator<Claim>>;

    void abandon() noexcept override {
        for (Claim& part : parts_) part.abandon();
    }
    void let_go() noexcept override {
        context().outbox.reclaim(this);
        for (Claim& part : parts_) context().host().discard(part.release());
        if (bytes_copied_ != nullptr) *bytes_copied_ -= size;
    }

    Parts parts_;
    Parts::iterator part_;
    std::size_t offset_ = 0;
    Tag tag_;
    std::size_t* bytes_copied_;
};

MessageSender::MessageSender(Context& context, std::size_t credit, std::size_t max_size) noexcept
    : window(wire::Lane::messages, credit, context.outbox, context.counters),
      context_(context),
      max_size_(std::min(max_size, context.host().options().max_message_size)),
      max_size_at_once_(std::min(max_size_, context.outbox.limits().max_copied_payload)) {}

Operation<void> MessageSender::send(ConstBytes contents, Tag tag) {
    return send_at_once(contents, tag) ? succeeded<void>(context_.host()) : send_copy(contents, tag);
}

Operation<void> MessageSender::send(Buffer& message, Tag tag) {
    const bool sent = refusal(message, false) == nullptr && send_at_once(host_bytes(message), tag);
    return sent ? succeeded<void>(context_.host()) : send({&message, 1}, tag);
}

Operation<void> MessageSender::send_copy(ConstBytes contents, Tag tag) {
    if (contents.size() > max_size_) return too_large(contents.size());
    const std::size_t limit = context_.host().options().max_queued_bytes;
    if (bytes_copied_ > 0 && !fits(bytes_copied_, contents.size(), limit)) {
        context_.on_limit("Options::max_queued_bytes");
        context_
            .error(Errc::queue_full,
                   fmt::format("{} copied bytes are waiting to be sent; await some sends, or "
                               "raise Options::max_queued_bytes",
                               bytes_copied_))
            .raise();
    }
    Buffer copy = context_.host().pool().copy(contents);
    return enqueue({&copy, 1}, contents.size(), tag, true);
}

Operation<void> MessageSender::send(std::span<Buffer> gather, Tag tag) {
    std::size_t size = 0;
    for (const Buffer& part : gather) {
        if (const Error* error = refusal(part, false)) return context_.refuse<void>(*error);
        size += host_bytes(part).size();
        if (size > max_size_) return too_large(size);
    }
    return enqueue(gather, size, tag, false);
}

[[gnu::flatten]] bool MessageSender::send_at_once(ConstBytes contents, Tag tag) {
    if (!queue_.empty() || !context_.outbox.ready() || contents.size() > max_size_at_once_) return false;
    if (!window.try_take(wire::message_cost(contents.size()))) return false;
    context_.outbox.send_copied(bytes_of(wire::WholeMessage{.tag = tag.value}), contents);
    count(contents.size());
    return true;
}

Operation<void> MessageSender::enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, bool copied) {
    auto send = make_ref<WorkOperation<void, Send>>(context_.host(), context_, gather, size, tag,
                                                    copied ? &bytes_copied_ : nullptr);
    queue_.push_back(*send);
    return context_.submit(std::move(send));
}

bool MessageSender::step() {
    if (queue_.empty()) {
        window.on_idle();
        return false;
    }
    Send& send = queue_.front();
    if (!send.started() || send.unsent > 0) {
        if (!context_.outbox.ready()) return false;
        if (!send.started() && !window.take_or_ask(wire::message_cost(send.size), context_.closed_here()))
            return false;
        send.send_frame();
        if (send.unsent > 0) return true;
    }
    if (context_.outbox.borrowed(&send)) return false;
    count(send.size);
    send.succeed();
    return true;
}

void MessageSender::fail_waiting(const Error& error) noexcept {
    while (!queue_.empty() && !queue_.front().started()) context_.give_up(queue_.front(), error);
}

Operation<void> MessageSender::too_large(std::size_t size) const {
    return context_.refuse<void>(
        context_.error(Errc::too_large,
                       fmt::format("a message of {} bytes is over the limit of {}, the least of either end's "
                                   "Options::max_message_size and the peer's memory limits",
                                   size, max_size_)));
}

void MessageSender::count(std::size_t size) noexcept {
    ++context_.counters.messages_sent;
    context_.counters.bytes_sent += size;
}

}  // namespace belay::detail
