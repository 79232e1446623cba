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

    /// The short way, for a frame that is all of a small message. False if it is not.
    bool on_small_message(const wire::Message& head, ConstBytes payload);

    Placement on_message(const wire::Message& head, std::size_t payload_size);
    Placement on_part(std::size_t payload_size);
    void on_payload_placed();

    /// Nothing more will arrive; an unfinished message never does.
    void finish(const Error& error) noexcept;

    ReceiveWindow window;
    Inbox<Message> inbox;

private:
    void admit(const wire::Message& head);
    void deliver(Message&& message);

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
