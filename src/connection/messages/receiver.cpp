#include "connection/messages/receiver.hpp"

#include "connection/context.hpp"
#include "memory/claim.hpp"
#include "memory/claim_observer.hpp"

namespace belay::detail {

std::size_t largest_message(const Options& options) noexcept {
    return std::min({options.max_message_size, options.peer_memory_limit, options.total_peer_memory_limit});
}

namespace {

ReceiveWindow window_for(wire::Lane lane, Context& context) {
    const Options& options = context.host().options();
    return {lane,           options.message_window, wire::message_cost(largest_message(options)),
            context.host(), context.outbox,         context.account};
}

}  // namespace

MessageReceiver::MessageReceiver(Context& context)
    : inbox(context.host(), context, nullptr),
      counters_(context.counters),
      context_(context),
      max_size_(largest_message(context.host().options())),
      windows_{window_for(wire::Lane::messages, context), window_for(wire::Lane::calls, context),
               window_for(wire::Lane::answers, context)} {}

// In version 1 the lane is an unused field, which a reader ignores.
ReceiveWindow& MessageReceiver::rpc_window(wire::Lane lane) {
    if (!context_.outbox.peer_has(wire::rpc_lanes)) return windows_.front();
    wire::require(wire::carries_messages(lane), "there is no such lane");
    return window(lane);
}

Placement MessageReceiver::on_message(const wire::Message& head, std::size_t payload_size) {
    assembling_ = &admit(head.lane, head.size);
    whole_ = {0, head.size};
    cursor_ = Scatter({&whole_, head.size > 0 ? 1U : 0U});
    missing_ = head.size;
    tag_ = {head.tag};
    is_lent_ = awaits_grant_ =
        (head.flags & wire::Message::lent) != 0 && context_.outbox.peer_has(wire::lent_messages);
    wire::require(!is_lent_ || (head.size > 0 && payload_size == 0), "a lent message is malformed");
    borrowed_ = inbox.reserve(head.tag, [&head](const Claim& memory) {
        return head.size <= memory.buffer().size() && is_backed(memory.buffer(), head.size);
    });
    if (borrowed_ != nullptr) {
        assemble_in(borrowed_->buffer().slice(0, head.size));
    } else if (!inbox.discarding()) {
        assemble_in(context_.host().pool().allocate(head.size, Pool::Fill::anything));
    }
    return is_lent_ ? Placement{} : on_part(payload_size);
}

Buffer MessageReceiver::on_lent(std::size_t size) {
    wire::require(std::exchange(awaits_grant_, false) && size == missing_, "a grant is of no message");
    // A receive that is cancelled gets its memory back at once, which a device would not allow.
    return borrowed_ == nullptr ? contents_ : Buffer();
}

void MessageReceiver::on_read() {
    if (assembling_ == nullptr) return;
    if (inbox.discarding() && std::exchange(contents_, {})) announce_release(this);
    borrowed_ = nullptr;
    missing_ = 0;
    on_payload_placed();
}

void MessageReceiver::assemble_in(Buffer memory) {
    contents_ = std::move(memory);
    announce_hold(this, range_of(contents_).start, {&whole_, 1}, true);
}

std::byte* MessageReceiver::destination() const noexcept {
    return contents_ ? host_bytes(contents_).data() : nullptr;
}

void MessageReceiver::vacate(const Claim& claim) {
    if (borrowed_ != &claim) return;
    borrowed_ = nullptr;
    const Buffer begun = contents_;
    if (!is_backed(begun)) truncated_file().raise();
    assemble_in(context_.host().pool().allocate(whole_.size, Pool::Fill::anything));
    std::ranges::copy(host_bytes(begun).first(whole_.size - missing_), destination());
}

Placement MessageReceiver::on_part(std::size_t payload_size) {
    wire::require(assembling_ != nullptr && !is_lent_ && payload_size <= missing_,
                  "a message is longer than it said");
    missing_ -= payload_size;
    if (borrowed_ != nullptr && !is_backed(contents_)) truncated_file().raise();
    return {destination(), &cursor_};
}

void MessageReceiver::on_payload_placed() {
    if (missing_ > 0) return;
    ReceiveWindow& window = *std::exchange(assembling_, nullptr);
    if (!contents_) return window.on_taken(wire::message_cost(whole_.size));
    announce_release(this);
    count(whole_.size);
    auto message = Internals::make<Message>(std::move(contents_), tag_);
    const std::size_t cost = wire::message_cost(whole_.size);
    // A close may have failed the receive that it was promised to.
    if (std::exchange(borrowed_, nullptr) != nullptr && !inbox.discarding())
        return inbox.push_reserved(std::move(message), &window, cost, tag_.value);
    inbox.push_result([&message] { return std::move(message); }, &window, cost, tag_.value);
}

void MessageReceiver::finish(const Error& error) noexcept {
    for (ReceiveWindow& window : windows_) window.close();
    if (assembling_ != nullptr)
        std::exchange(assembling_, nullptr)->on_taken(wire::message_cost(whole_.size));
    if (std::exchange(contents_, {})) announce_release(this);
    borrowed_ = nullptr;
    inbox.finish(error);
}

}  // namespace belay::detail
