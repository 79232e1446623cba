#pragma once

#include "base/queue.hpp"
#include "transport/framing.hpp"

namespace belay::detail::multirail {

/// Copies of the frames that the peer has yet to acknowledge, so that they can be sent again on another rail.
/// A position counts the bytes of all frames before it, with their prefixes.
class FrameLog {
public:
    struct Frame {
        ConstBytes head, payload;
    };

    /// A receiver acknowledges whenever it has got this much more.
    static constexpr std::size_t ack_interval = 64 * kibibyte;
    static std::size_t size_of(Frame frame) noexcept {
        return sizeof(FramePrefix) + frame.head.size() + frame.payload.size();
    }

    bool has_room() const noexcept { return end_ - acknowledged_ < window; }
    void append(ConstBytes head, std::span<const Piece> payload);
    /// Adds a frame that has just been sent. Call it only while all_sent().
    void append_sent(Frame frame);

    bool all_sent() const noexcept { return sent_ == end_; }
    /// Returns the first frame that has yet to be sent, and counts it as sent. It lasts until the next call.
    Frame take_unsent() noexcept;

    /// Throws protocol_error for a position that the peer cannot have reached. An older one changes nothing.
    void acknowledge(std::uint64_t position);
    /// Counts all that has not been acknowledged as unsent.
    void rewind() noexcept { sent_ = acknowledged_; }

private:
    static constexpr std::size_t window = mebibyte;

    /// It holds whole frames.
    struct Block {
        struct Deleter {
            void operator()(std::byte* block) const noexcept { free_block(block, capacity); }
            std::size_t capacity;
        };

        Block(std::uint64_t start, std::size_t capacity)
            : start(start), frames(static_cast<std::byte*>(allocate_block(capacity)), {capacity}) {}
        std::size_t room() const noexcept { return frames.get_deleter().capacity - size; }

        std::uint64_t start;
        std::size_t size = 0;
        std::unique_ptr<std::byte, Deleter> frames;
    };

    /// Returns where the frame's head goes.
    std::byte* add(std::size_t head_size, std::size_t payload_size);
    Frame frame_at(std::uint64_t position) noexcept;

    Queue<Block> blocks_;
    std::uint64_t acknowledged_ = 0, sent_ = 0, end_ = 0;
};

}  // namespace belay::detail::multirail
