#include "connection/message_receiver.hpp"

#include "connection/session.hpp"
#include "memory/custody.hpp"
#include "memory/storage.hpp"

namespace belay::detail {

std::size_t largest_message(const Options& options) noexcept {
    return std::min({options.max_message_size, options.peer_memory_limit, options.total_peer_memory_limit});
}

MessageReceiver::MessageReceiver(Session& session)
    : window(wire::Lane::messages, session.host().options().message_window,
             wire::message_cost(largest_message(session.host().options())), session.host(), session.outbox,
             session.account),
      inbox(session.host(), session, &window),
      counters_(session.counters),
      session_(session),
      max_size_(largest_message(session.host().options())) {}

Placement MessageReceiver::on_message(const wire::Message& head, std::size_t payload_size) {
    admit(head.size);
    assembling_ = true;
    whole_ = {0, head.size};
    cursor_ = Scatter({&whole_, head.size > 0 ? 1U : 0U});
    missing_ = head.size;
    tag_ = {head.tag};
    if (!inbox.discarding()) {
        contents_ = session_.host().pool().allocate(head.size, Pool::Fill::anything);
        announce_hold(this, memory_of(contents_).data(), {&whole_, 1}, true);
    }
    return on_part(payload_size);
}

Placement MessageReceiver::on_part(std::size_t payload_size) {
    wire::require(assembling_ && payload_size <= missing_, "a message is longer than it said");
    missing_ -= payload_size;
    return contents_ ? Placement{memory_of(contents_).data(), &cursor_} : Placement{};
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
