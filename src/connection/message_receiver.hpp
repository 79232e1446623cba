#pragma once

#include <belay/message.hpp>

#include "connection/credit.hpp"
#include "connection/inbox.hpp"
#include "connection/scatter.hpp"

namespace belay::detail {

class Session;

/// The largest message that a worker with these options can take in.
std::size_t largest_message(const Options& options) noexcept;

/// Puts messages together from their frames, and keeps them until they are received.
class MessageReceiver : Pinned {
public:
    explicit MessageReceiver(Session& session);

    /// The short way, for a whole message that needs no Buffer.
    void on_small_message(ConstBytes contents, Tag tag) {
        admit(contents.size());
        deliver([=] { return Internals::make<Message>(contents, tag); }, contents.size(), tag);
    }

    Placement on_message(const wire::Message& head, std::size_t payload_size);
    Placement on_part(std::size_t payload_size);
    void on_payload_placed();

    /// Nothing more will arrive; an unfinished message never does.
    void finish(const Error& error) noexcept;

    ReceiveWindow window;
    Inbox<Message, ReceiveWindow> inbox;

private:
    void admit(std::size_t size) {
        wire::require(!assembling_, "a message began inside another");
        wire::require(size <= max_size_, "a message is larger than was agreed");
        window.on_arrival(wire::message_cost(size));
    }
    template <class Make>
    void deliver(Make make, std::size_t size, Tag tag) {
        ++counters_.messages_received;
        counters_.bytes_received += size;
        inbox.push_result(make, wire::message_cost(size), tag.value);
    }

    Counters& counters_;
    Session& session_;
    std::size_t max_size_;

    bool assembling_ = false;
    Buffer contents_;  // empty if it is being discarded
    Range whole_{};
    Scatter cursor_;
    std::size_t missing_ = 0;
    Tag tag_;
};

}  // namespace belay::detail
