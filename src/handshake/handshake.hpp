#pragma once

#include "connection/host.hpp"
#include "handshake/address.hpp"
#include "transport/registry.hpp"

#include <belay/connection.hpp>

namespace belay::detail {

/// A Host with the means to make connections.
class Engine final : public Host {
public:
    explicit Engine(Options options) : Host(std::move(options)), transports(*this) {}

    TransportRegistry transports;
    /// Each stops one listener.
    List<Runnable> listeners;
    /// Handshakes that have been promised a place among Options::max_connections.
    std::size_t places_promised = 0;
};

// Each agrees on version, secret and transport over `socket`, and throws if that fails.
// `address` says which transport, if any, this end insists on.

Task<Connection> shake_hands_as_client(Engine& engine, Descriptor socket, Address address);
Task<Connection> shake_hands_as_server(Engine& engine, Descriptor socket, Address address);

}  // namespace belay::detail
