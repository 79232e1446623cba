#include "transport/multirail/frame_log.hpp"

#include "transport/multirail/protocol.hpp"

#include <algorithm>

namespace belay::detail::multirail {

void FrameLog::append(ConstBytes head, std::span<const Piece> payload) {
    constexpr std::size_t usual_block_size = 16 * kibibyte;
    const std::size_t payload_size = detail::size_of(payload);
    const std::size_t size = sizeof(FramePrefix) + head.size() + payload_size;
    if (blocks_.empty() || blocks_.back().room() < size)
        blocks_.push_back(Block(end_, std::max(size, usual_block_size)));
    Block& block = blocks_.back();
    copy_frame(put_prefix(block.frames.get() + block.size, head.size(), payload_size), head, payload);
    block.size += size;
    end_ += size;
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
