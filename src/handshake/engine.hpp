#pragma once

#include <belay/listener.hpp>

#include "connection/host.hpp"
#include "handshake/address.hpp"
#include "transport/registry.hpp"

namespace belay::detail {

/// A Host that can listen and connect.
class Engine final : public Host {
public:
    explicit Engine(Options options)
        : Host(std::move(options)), network(make_tcp_network(*this)), transports(*this) {}

    /// Throws `invalid_argument`. A simulated worker has one transport, which stands for any that is named.
    Address parse(std::string_view text) const {
        Address address = Address::parse(text);
        return environment() == nullptr ? address : Address{{}, false, address.host, address.port};
    }

    Listener listen(std::string_view address, ListenOptions options);
    /// Resolves `address`, and tries each of its hosts in turn.
    Operation<Connection> connect(std::string_view address);
    void stop_listening() {
        while (!listeners.empty()) listeners.pop_front().run();
    }

    std::unique_ptr<Network> network;
    TransportRegistry transports;
    /// Running one of these stops its listener.
    List<Runnable> listeners;
    /// This many handshakes count against Options::max_connections.
    std::size_t slots_reserved = 0;
    /// This many connections wait for accept(). They keep their slot, and their input, even after they end.
    std::size_t connections_unaccepted = 0;
};

}  // namespace belay::detail
