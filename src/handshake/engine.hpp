#pragma once

#include "connection/host.hpp"
#include "handshake/address.hpp"
#include "transport/registry.hpp"
#include "transport/tcp_network.hpp"

namespace belay::detail {

/// A Host with the means to make connections.
class Engine final : public Host {
public:
    explicit Engine(Options options)
        : Host(std::move(options)), network(make_tcp_network(*this)), transports(*this) {}

    /// Throws `invalid_argument`. A simulated worker has one transport, which stands for any that is named.
    Address parse(std::string_view text) const {
        Address address = Address::parse(text);
        return environment() == nullptr ? address : Address{{}, false, address.host, address.port};
    }

    std::unique_ptr<Network> network;
    TransportRegistry transports;
    /// Each stops one listener.
    List<Runnable> listeners;
    /// Handshakes that have been promised a place among Options::max_connections.
    std::size_t places_promised = 0;
    /// Connections that wait for accept(). They keep their place, and their input, even if they have ended.
    std::size_t connections_unaccepted = 0;
};

}  // namespace belay::detail
