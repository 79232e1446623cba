#pragma once

#include "transport/transport.hpp"

#include <cstdint>

namespace belay::detail::sim {

/// What a cable carries.
struct Packet {
    enum class Kind {
        // For the worker.
        handshake,  ///< `bytes` of it.
        frame,      ///< `head`, the first `bytes` of the payload, and in `value` its whole size.
        payload,    ///< More `bytes` of it.
        immediate,  ///< `value`.
        room,       ///< The worker has taken a frame or an immediate.
        // For the device.
        access,   ///< One piece of a native request. A write brings `bytes`, and an atomic `value` and
                  ///< `desired`.
        answer,   ///< The same, coming back. A read brings `bytes`, and an atomic `value`.
        refusal,  ///< The same, if its key was withdrawn.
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
