#pragma once

#include "transport/transport.hpp"

#include <cstdint>

namespace belay::detail::sim {

/// A simulated device reaches memory by its address, as a real one does.
inline Bytes dma(MemoryRange range) noexcept {
    return {static_cast<std::byte*>(opaque_pointer(range.start)), range.size};
}

/// What a cable carries.
struct Packet {
    enum class Kind {
        // For the worker.
        handshake,  ///< It has some `bytes` of the handshake.
        frame,      ///< `head`, the first `bytes` of the payload, and in `value` its whole size.
        payload,    ///< It has more `bytes` of the payload.
        immediate,  ///< It has a write's immediate `value`.
        room,       ///< The worker has taken a frame or an immediate.
        // For the device.
        access,   ///< One piece of a native request, with a write's `bytes` or an atomic's operands.
        answer,   ///< An access that comes back. A read brings `bytes`, and an atomic `value`.
        refusal,  ///< An access that comes back because its key was withdrawn.
        probe,    ///< It comes back as an answer, and needs no key.
        hang_up,
    };

    Kind kind;
    Blob head{};
    Blob bytes{};
    std::uint64_t value = 0;
    std::uint64_t desired = 0;

    std::uint64_t request = 0;
    std::uint64_t key = 0;
    Verb verb{};
    Extent extent{};
};

}  // namespace belay::detail::sim
