#pragma once

#include <belay/message.hpp>

#include "base/bytes.hpp"
#include "base/queue.hpp"

namespace belay::detail {

/// The contents of messages, as one run of bytes.
class UnreadBytes {
public:
    std::size_t size() const noexcept { return size_; }

    void append(Message message);
    /// Fills `into` from the front, which stays. It must be no longer than size().
    void peek(Bytes into) noexcept;
    void drop(std::size_t count) noexcept;

private:
    struct Chunk {
        Message message;
        /// The short messages after it, copied together so that a trickle costs little more than its size.
        RecycledVector<std::byte> tail;

        std::size_t size() const noexcept { return message.size() + tail.size(); }
    };

    Queue<Chunk> chunks_;
    std::size_t dropped_ = 0;  // of the first chunk
    std::size_t size_ = 0;
};

}  // namespace belay::detail
