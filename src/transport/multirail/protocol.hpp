// The frames with which the two ends manage their rails. docs/wire.md tells how they are used.
#pragma once

#include "base/failure.hpp"
#include "transport/link.hpp"

namespace belay::detail::multirail {

/// They follow the kinds of the connection's own frames. Unlike those, they are neither counted nor repeated.
enum class Kind : std::uint32_t { filler = 0x100, status, ack, want_key, key };

/// Counts the links that a rail has had, from 1. A link that was halted is never used again.
using Generation = std::uint32_t;
using KeyId = std::uint64_t;

/// The two ports that a rail joins, by their places in each end's list.
struct PortPair {
    bool operator==(const PortPair&) const = default;

    std::uint32_t client = 0, server = 0;
};

/// All that one end has to say of one rail, followed by the newest proposal or answer for it. It goes on
/// every link that works, so it may arrive many times, and after a newer one.
struct Status {
    Kind kind = Kind::status;
    std::uint32_t rail = 0;
    Generation halted = 0;   ///< Nothing more lands through this link, or an earlier one.
    Generation offered = 0;  ///< What follows is for this link. An empty answer declines it.
    PortPair ports{};
    std::uint64_t received = 0;  ///< As in an Ack.
};

/// `received` is the size of all the connection's own frames that have been delivered, with their prefixes.
struct Ack {
    Kind kind = Kind::ack;
    std::uint32_t unused = 0;
    std::uint64_t received = 0;
};

/// Asks for a lease's key to the rail that carries this frame.
struct WantKey {
    Kind kind = Kind::want_key;
    std::uint32_t unused = 0;
    KeyId id = 0;
};

/// Has a lease's key to the rail that carries this frame, or says why there is none.
struct Key {
    enum class Result : std::uint16_t { granted, revoked, failed };

    Kind kind = Kind::key;
    Result result = Result::granted;
    std::uint16_t distance = 0;  ///< From the owner's device to the memory.
    KeyId id = 0;
    PackedKey key{};
};

/// What the PackedKey of a grant holds.
struct GrantedKey {
    KeyId id;  ///< It grows with every grant.
    std::uint64_t address;
    std::uint32_t atomic_rail;
    Generation atomic_generation;  ///< It is zero if no device performs the lease's atomics.
};

/// Throws protocol_error, which ends the connection, unless the peer has kept to `rule`.
inline void require(bool kept, const char* rule) {
    if (!kept) Error(Errc::protocol_error, rule).raise();
}

template <class Head>
Head parse(ConstBytes head) {
    require(head.size() >= sizeof(Head), "a frame is shorter than its kind needs");
    return load_unaligned<Head>(head.data());
}

}  // namespace belay::detail::multirail
