// Several rails between two ends, as one link with one rail. It works on any transport that has Ports.
#pragma once

#include "runtime/errands.hpp"
#include "transport/multirail/pairing.hpp"
#include "transport/transport.hpp"

namespace belay::detail::multirail {

/// What a handshake has settled.
struct Beginning {
    std::unique_ptr<Ports> ports;
    Pairing pairing;
    bool is_client;
    /// The one rail that the handshake has tried. The others join afterwards.
    PortPair first_pair;
    std::unique_ptr<Link> first_link;
    /// It runs over the handshake's socket, and its heartbeat must have the Liveness of socket_liveness().
    std::unique_ptr<Link> socket;
    Duration peer_timeout;
    std::string peer;  ///< For the log.
};

Liveness socket_liveness(Liveness agreed) noexcept;
std::unique_ptr<Link> make_bond(Loop& loop, Errands& errands, Beginning beginning);

}  // namespace belay::detail::multirail
