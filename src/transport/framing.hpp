// Frames laid end to end, as in a TCP stream or a receive slot.
#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/copy.hpp>

#include "base/rare.hpp"
#include "transport/link.hpp"

#include <cstdint>

namespace belay::detail {

/// Comes before each frame. One with no head is a ping, and is skipped.
struct FramePrefix {
    std::uint32_t head_size, payload_size;
};

inline std::size_t size_of(std::span<const Piece> payload) noexcept {
    std::size_t total = 0;
    for (const Piece& piece : payload) total += piece.size;
    return total;
}

/// Writes the prefix of a frame, and returns where its head goes.
inline std::byte* put_prefix(std::byte* frame, std::size_t head_size, std::size_t payload_size) noexcept {
    const FramePrefix prefix{static_cast<std::uint32_t>(head_size), static_cast<std::uint32_t>(payload_size)};
    std::memcpy(frame, &prefix, sizeof prefix);
    return frame + sizeof prefix;
}

/// Copies a head and then its payload, and returns where they end.
inline std::byte* copy_frame(std::byte* destination, ConstBytes head,
                             std::span<const Piece> payload) noexcept {
    copy_bytes(destination, head.data(), head.size());
    destination += head.size();
    for (const Piece& piece : payload) {
        copy_bytes(destination, piece.data, piece.size);
        destination += piece.size;
    }
    return destination;
}

inline void copy_frame(std::byte* destination, ConstBytes head, ConstBytes payload) noexcept {
    copy_bytes(destination, head.data(), head.size());
    copy_bytes(destination + head.size(), payload.data(), payload.size());
}

/// Calls `deliver(head, payload)` for each frame in `frames`, for as long as that returns true.
/// Returns false on meeting one that is cut short or has too long a head.
template <class Deliver>
bool parse_whole_frames(ConstBytes frames, Deliver deliver) {
    while (!frames.empty()) {
        if (frames.size() < sizeof(FramePrefix)) return false;
        const auto prefix = load_unaligned<FramePrefix>(frames.data());
        frames = frames.subspan(sizeof prefix);
        if (prefix.head_size > max_head_size || !fits(prefix.head_size, prefix.payload_size, frames.size()))
            return false;
        if (!deliver(frames.first(prefix.head_size), frames.subspan(prefix.head_size, prefix.payload_size)))
            break;
        frames = frames.subspan(std::size_t{prefix.head_size} + prefix.payload_size);
    }
    return true;
}

BELAY_RARE inline Error malformed_frame() {
    return {Errc::protocol_error, "the peer sent a frame of an impossible size"};
}

}  // namespace belay::detail
