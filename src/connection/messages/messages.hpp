#pragma once

#include "connection/messages/receiver.hpp"
#include "connection/messages/sender.hpp"

namespace belay::detail {

/// A connection's messages. The two directions share nothing.
struct Messages {
    /// `credit` and `max_size` are what the peer said that it will take.
    Messages(Context& context, std::size_t credit, std::size_t max_size)
        : sender(context, credit, max_size), receiver(context) {}

    MessageSender sender;
    MessageReceiver receiver;
};

}  // namespace belay::detail
