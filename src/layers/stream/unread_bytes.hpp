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
    /// Copies from the front without consuming. `into` must be no longer than size().
    void peek(Bytes into) noexcept;
    void drop(std::size_t count) noexcept;

private:
    struct Chunk {
        Message message;
        /// The short messages that follow are copied here, so that each costs little more than its size.
        RecycledVector<std::byte> tail;

        std::size_t size() const noexcept { return message.size() + tail.size(); }
    };

    Queue<Chunk> chunks_;
    std::size_t dropped_ = 0;  // This many bytes of the first chunk are consumed.
    std::size_t size_ = 0;
};

}  // namespace belay::detail
