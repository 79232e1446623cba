#pragma once

#include <belay/listener.hpp>

#include "connection/host.hpp"
#include "handshake/address.hpp"
#include "runtime/errands.hpp"
#include "transport/registry.hpp"

#include <unordered_set>

namespace belay::detail {

/// A Host that can listen and connect.
class Engine final : public Host {
public:
    explicit Engine(Options options)
        : Host(std::move(options)), network(make_tcp_network(*this)), transports(*this), errands(*this) {}

    /// Throws `invalid_argument`. A simulated worker has one transport, which stands for any that is named.
    Address parse(std::string_view text) const {
        Address address = Address::parse(text);
        return environment() == nullptr ? address : Address{{}, false, address.host, address.port};
    }

    Listener listen(std::string_view address, ListenOptions options);
    /// Resolves `address`, and tries its hosts until one serves.
    Operation<Connection> connect(std::string_view address, std::string_view greeting = {});
    void stop_listening() {
        while (!listeners.empty()) listeners.pop_front().run();
    }

    /// As TransportRegistry::get(), but a module is loaded on another thread.
    Task<Transport*> load_transport(std::string name);
    /// Whether Options::verbs.devices bears on a connection at this address.
    bool names_devices_for(const Address& address) const noexcept {
        return !options().verbs.devices.empty() && environment() == nullptr &&
               (address.transport.empty() || address.transport == "verbs");
    }
    /// Throws `invalid_argument` if one of those does not exist, which must not pass for a reason to use TCP.
    Task<> check_devices();
    /// As that, but it loads the module on this thread.
    void check_devices_now();
    /// Whether another connection would exceed Options::max_connections.
    bool is_full() const noexcept;

    std::unique_ptr<Network> network;
    TransportRegistry transports;
    Errands errands;
    /// Running one of these stops its listener.
    List<Runnable> listeners;
    /// This many handshakes count against Options::max_connections.
    std::size_t slots_reserved = 0;
    /// These wait for accept(). They keep their slot, and their input, even after they end.
    std::unordered_set<const Session*> unaccepted;
};

}  // namespace belay::detail
