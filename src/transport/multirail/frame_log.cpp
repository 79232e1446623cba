#include "transport/multirail/frame_log.hpp"

#include "transport/multirail/protocol.hpp"

#include <algorithm>

namespace belay::detail::multirail {

std::byte* FrameLog::add(std::size_t head_size, std::size_t payload_size) {
    constexpr std::size_t usual_block_size = 16 * kibibyte;
    const std::size_t size = sizeof(FramePrefix) + head_size + payload_size;
    if (blocks_.empty() || blocks_.back().room() < size) [[unlikely]]
        blocks_.push_back(Block(end_, std::max(size, usual_block_size)));
    Block& block = blocks_.back();
    end_ += size;
    return put_prefix(block.frames.get() + std::exchange(block.size, block.size + size), head_size,
                      payload_size);
}

void FrameLog::append(ConstBytes head, std::span<const Piece> payload) {
    copy_frame(add(head.size(), detail::size_of(payload)), head, payload);
}

void FrameLog::append_sent(Frame frame) {
    copy_frame(add(frame.head.size(), frame.payload.size()), frame.head, frame.payload);
    sent_ = end_;
}

FrameLog::Frame FrameLog::frame_at(std::uint64_t position) noexcept {
    const Block& block = std::ranges::upper_bound(blocks_, position, {}, &Block::start)[-1];
    const std::byte* const start = block.frames.get() + (position - block.start);
    const auto prefix = load_unaligned<FramePrefix>(start);
    const ConstBytes head(start + sizeof prefix, prefix.head_size);
    return {head, {head.data() + head.size(), prefix.payload_size}};
}

FrameLog::Frame FrameLog::take_unsent() noexcept {
    const Frame frame = frame_at(sent_);
    sent_ += size_of(frame);
    return frame;
}

void FrameLog::acknowledge(std::uint64_t position) {
    if (position <= acknowledged_) return;
    require(position <= sent_, "frames were acknowledged that had not been sent");
    while (!blocks_.empty() && blocks_.front().start + blocks_.front().size <= position) blocks_.pop_front();
    acknowledged_ = std::max(acknowledged_, blocks_.empty() ? end_ : blocks_.front().start);
    while (acknowledged_ < position) acknowledged_ += size_of(frame_at(acknowledged_));
    require(acknowledged_ == position, "a part of a frame was acknowledged");
}

}  // namespace belay::detail::multirail
