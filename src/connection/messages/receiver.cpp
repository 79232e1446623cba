#include "connection/messages/receiver.hpp"

#include "connection/context.hpp"
#include "memory/claim_observer.hpp"
#include "memory/storage.hpp"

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
    if (!inbox.discarding()) {
        contents_ = context_.host().pool().allocate(head.size, Pool::Fill::anything);
        announce_hold(this, range_of(contents_).start, {&whole_, 1}, true);
    }
    return on_part(payload_size);
}

Placement MessageReceiver::on_part(std::size_t payload_size) {
    wire::require(assembling_ != nullptr && payload_size <= missing_, "a message is longer than it said");
    missing_ -= payload_size;
    return contents_ ? Placement{host_bytes(contents_).data(), &cursor_} : Placement{};
}

void MessageReceiver::on_payload_placed() {
    if (missing_ > 0) return;
    ReceiveWindow& window = *std::exchange(assembling_, nullptr);
    if (!contents_) return window.on_taken(wire::message_cost(whole_.size));
    announce_release(this);
    count(whole_.size);
    inbox.push_result([this] { return Internals::make<Message>(std::move(contents_), tag_); }, &window,
                      wire::message_cost(whole_.size), tag_.value);
    contents_ = {};  // An inbox that has begun to discard does not take it.
}

void MessageReceiver::finish(const Error& error) noexcept {
    for (ReceiveWindow& window : windows_) window.close();
    if (assembling_ != nullptr)
        std::exchange(assembling_, nullptr)->on_taken(wire::message_cost(whole_.size));
    if (std::exchange(contents_, {})) announce_release(this);
    inbox.finish(error);
}

}  // namespace belay::detail
