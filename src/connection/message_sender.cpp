#include "connection/message_sender.hpp"

#include "base/failure.hpp"
#include "connection/session.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail {

class MessageSender::Send : public Work {
public:
    Send(Session& session, OperationState& operation, std::span<Buffer> gather, std::size_t size, Tag tag,
         bool copied)
        : Work(session, operation), size(size), unsent(size), tag_(tag), copied_(copied) {
        for (Buffer& part : gather) {
            if (part.size() > 0) parts_.emplace_back().hold(std::move(part), false);
        }
        part_ = parts_.begin();
        if (copied) session.sender.bytes_copied_ += size;
    }

    void send_frame() {
        std::array<Piece, max_pieces> pieces;
        std::size_t count = 0;
        for (std::size_t room = session().link().limits().max_payload;
             room > 0 && unsent > 0 && count < pieces.size();) {
            const Bytes rest = memory_of(part_->buffer()).subspan(offset_);
            const std::size_t length = std::min(rest.size(), room);
            pieces[count++] = {rest.data(), length};
            room -= length;
            unsent -= length;
            offset_ = length == rest.size() ? 0 : offset_ + length;
            if (offset_ == 0) ++part_;
        }
        const wire::Message first{.tag = tag_.value, .size = size};
        const wire::MessagePart later;
        session().outbox.send(started() ? bytes_of(later) : bytes_of(first), {pieces.data(), count}, this);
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
        session().outbox.reclaim(this);
        for (Claim& part : parts_) session().host().discard(part.release());
        if (copied_) session().sender.bytes_copied_ -= size;
    }

    Parts parts_;
    Parts::iterator part_;
    std::size_t offset_ = 0;
    Tag tag_;
    bool copied_;
};

MessageSender::MessageSender(Session& session, std::size_t credit, std::size_t max_size) noexcept
    : window(wire::Lane::messages, credit, session.outbox, session.counters),
      session_(session),
      max_size_(max_size),
      max_size_at_once_(std::min(max_size, session.link().limits().max_copied_payload)) {}

Operation<void> MessageSender::send(ConstBytes contents, Tag tag) {
    return send_at_once(contents, tag) ? succeeded<void>(session_.host()) : send_copy(contents, tag);
}

Operation<void> MessageSender::send_copy(ConstBytes contents, Tag tag) {
    if (contents.size() > max_size_) return too_large(contents.size());
    const std::size_t limit = session_.host().options().max_queued_bytes;
    if (bytes_copied_ > 0 && !fits(bytes_copied_, contents.size(), limit)) {
        session_.on_limit("Options::max_queued_bytes");
        session_
            .error(Errc::queue_full,
                   fmt::format("{} copied bytes are waiting to be sent; await some sends, or "
                               "raise Options::max_queued_bytes",
                               bytes_copied_))
            .raise();
    }
    Buffer copy = session_.host().pool().copy(contents);
    return enqueue({&copy, 1}, contents.size(), tag, true);
}

Operation<void> MessageSender::send(std::span<Buffer> gather, Tag tag) {
    std::size_t size = 0;
    for (const Buffer& part : gather) {
        if (const Error* error = refusal(part, false)) return session_.refuse<void>(*error);
        size += part.size();
        if (size > max_size_) return too_large(size);
    }
    if (gather.size() == 1 && send_at_once(memory_of(gather[0]), tag))
        return succeeded<void>(session_.host());
    return enqueue(gather, size, tag, false);
}

[[gnu::flatten]] bool MessageSender::send_at_once(ConstBytes contents, Tag tag) {
    if (!queue_.empty() || !session_.outbox.ready() || contents.size() > max_size_at_once_) return false;
    if (!window.try_take(wire::message_cost(contents.size()))) return false;
    session_.outbox.send_copied(bytes_of(wire::WholeMessage{.tag = tag.value}), contents);
    count(contents.size());
    return true;
}

Operation<void> MessageSender::enqueue(std::span<Buffer> gather, std::size_t size, Tag tag, bool copied) {
    auto send = make_ref<WorkOperation<void, Send>>(session_.host(), session_, gather, size, tag, copied);
    queue_.push_back(*send);
    return session_.submit(std::move(send));
}

bool MessageSender::step() {
    if (queue_.empty()) {
        window.on_idle();
        return false;
    }
    Send& send = queue_.front();
    if (!send.started() || send.unsent > 0) {
        if (!session_.outbox.ready()) return false;
        if (!send.started() && !window.take_or_ask(wire::message_cost(send.size), session_.closing())) {
            return false;
        }
        send.send_frame();
        if (send.unsent > 0) return true;
    }
    if (session_.outbox.borrowed(&send)) return false;
    count(send.size);
    send.succeed();
    return true;
}

void MessageSender::fail_waiting(const Error& error) noexcept {
    while (!queue_.empty() && !queue_.front().started()) session_.give_up(queue_.front(), error);
}

Operation<void> MessageSender::too_large(std::size_t size) const {
    return session_.refuse<void>(
        session_.error(Errc::too_large,
                       fmt::format("a message of {} bytes is over the limit of {}, the least of either end's "
                                   "Options::max_message_size and the peer's memory limits",
                                   size, max_size_)));
}

void MessageSender::count(std::size_t size) noexcept {
    ++session_.counters.messages_sent;
    session_.counters.bytes_sent += size;
}

}  // namespace belay::detail
