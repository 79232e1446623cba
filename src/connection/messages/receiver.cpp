#include "connection/messages/receiver.hpp"

#include "connection/context.hpp"
#include "memory/claim_observer.hpp"
#include "memory/storage.hpp"

namespace belay::detail {

std::size_t largest_message(const Options& options) noexcept {
    return std::min({options.max_message_size, options.peer_memory_limit, options.total_peer_memory_limit});
}

MessageReceiver::MessageReceiver(Context& context)
    : window(wire::Lane::messages, context.host().options().message_window,
             wire::message_cost(largest_message(context.host().options())), context.host(), context.outbox,
             context.account),
      inbox(context.host(), context, &window),
      counters_(context.counters),
      context_(context),
      max_size_(largest_message(context.host().options())) {}

Placement MessageReceiver::on_message(const wire::Message& head, std::size_t payload_size) {
    admit(head.size);
    assembling_ = true;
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
    wire::require(assembling_ && payload_size <= missing_, "a message is longer than it said");
    missing_ -= payload_size;
    return contents_ ? Placement{host_bytes(contents_).data(), &cursor_} : Placement{};
}

void MessageReceiver::on_payload_placed() {
    if (missing_ > 0) return;
    assembling_ = false;
    if (!contents_) return window.on_taken(wire::message_cost(whole_.size));
    announce_release(this);
    count(whole_.size);
    inbox.push(Internals::make<Message>(std::move(contents_), tag_), wire::message_cost(whole_.size),
               tag_.value);
}

void MessageReceiver::finish(const Error& error) noexcept {
    window.close();
    if (std::exchange(assembling_, false)) window.on_taken(wire::message_cost(whole_.size));
    if (std::exchange(contents_, {})) announce_release(this);
    inbox.finish(error);
}

}  // namespace belay::detail
