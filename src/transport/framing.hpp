// Frames laid end to end, as in a TCP stream or a receive slot.
#pragma once

#include "transport/link.hpp"

#include <cstdint>
#include <cstring>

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

/// Copies a head and then its payload, and returns where they end.
inline std::byte* copy_frame(std::byte* destination, ConstBytes head,
                             std::span<const Piece> payload) noexcept {
    std::memcpy(destination, head.data(), head.size());
    destination += head.size();
    for (const Piece& piece : payload) {
        std::memcpy(destination, piece.data, piece.size);
        destination += piece.size;
    }
    return destination;
}

inline Error malformed_frame() {
    return {Errc::protocol_error, "the peer sent a frame of an impossible size"};
}

}  // namespace belay::detail
