#pragma once

#include "drivers/verbs/receive_queue.hpp"
#include "transport/verbs/send_slots.hpp"

namespace belay::detail::verbs {

/// The slots of the connections that share a completion queue.
struct SharedSlots {
    explicit SharedSlots(std::shared_ptr<CompletionQueue> completions)
        : completions(std::move(completions)), sends(this->completions->device()) {}

    /// Only so many connections are likely to be busy at a time.
    void make_room_for(std::size_t connections) {
        constexpr std::size_t most_busy = 8;
        sends.grow_to(std::min(connections, most_busy) * SendSlots::capacity);
    }
    /// Returns the queue for one more connection. One that is not shared, or not any longer, is replaced.
    std::shared_ptr<ReceiveQueue> next_receive_queue(std::size_t most_receives) {
        std::shared_ptr<ReceiveQueue> queue = receives.lock();
        if (!queue || !queue->takes_more())
            receives = queue = std::make_shared<ReceiveQueue>(completions, most_receives);
        return queue;
    }

    std::shared_ptr<CompletionQueue> completions;
    SlotPool sends;
    std::weak_ptr<ReceiveQueue> receives;
};

}  // namespace belay::detail::verbs
