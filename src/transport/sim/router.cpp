#include "transport/sim/router.hpp"

#include "base/failure.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

constexpr std::size_t first_free_port = 32768;
constexpr std::size_t free_ports = 32768;

std::pair<NodeId, NodeId> either_way(NodeId one, NodeId other) noexcept { return std::minmax(one, other); }

std::string numbered_host(int network, std::size_t number) {
    return fmt::format("10.{}.{}.{}", network, number / 256 % 256, number % 256);
}

}  // namespace

SocketAddress Router::resolve(const std::string& host, std::uint16_t port) {
    const std::vector<SocketAddress> numeric = resolve_numeric(host, port);
    if (!numeric.empty()) return numeric.front();
    return resolve(hosts_.try_emplace(host, numbered_host(254, hosts_.size())).first->second, port);
}

void Router::add(BoundPort& listener, const std::string& host, std::uint16_t port) {
    const auto shares = [&](const BoundPort* other) {
        return port != 0 && listener.sharing == PortSharing::with_any && other->sharing != PortSharing::none;
    };
    for (std::size_t tries = port != 0 ? 1 : free_ports; tries > 0; --tries) {
        listener.address = resolve(host, port != 0 ? port : next_port());
        if (std::ranges::all_of(listeners_at(listener.address), shares)) return ports_.push_back(listener);
    }
    system_failure(Errc::refused, "cannot listen on " + listener.address.to_string(), EADDRINUSE).raise();
}

std::pair<Ref<Cable>, SocketAddress> Router::connect(NodeId caller, const SocketAddress& address) {
    const std::vector<BoundPort*> listeners = listeners_at(address);
    if (listeners.empty()) nobody_listening(address).raise();
    BoundPort& listener = *listeners[world_.random.below(listeners.size())];

    auto cable = make_ref<Cable>(world_, caller, listener.node);
    cables_.push_back(*cable);
    update(*cable);
    const SocketAddress own = resolve(numbered_host(255, caller), next_port());
    listener.on_connect(*cable, own);
    return {std::move(cable), own};
}

std::size_t Router::rail_count(NodeId node) const {
    const auto count = rail_counts_.find(node);
    return count != rail_counts_.end() ? count->second : world_.options().rails;
}

SimulatedRail Router::rail(NodeId node, std::size_t port) const {
    const auto rail = rails_.find({node, port});
    return rail != rails_.end() ? rail->second : SimulatedRail();
}

void Router::set_rail(NodeId node, std::size_t port, const SimulatedRail& rail) {
    rails_[{node, port}] = rail;
    for (Cable& cable : cables_) {
        update(cable);
        for (Device* device : {&cable.client, &cable.server}) {
            if (rail.state == SimulatedRail::State::down && device->node() == node && device->port == port)
                device->report_port_down();
        }
    }
}

Ref<Cable> Router::lay_cable(NodeId client, std::size_t client_port, NodeId server, std::size_t server_port) {
    auto cable = make_ref<Cable>(world_, client, server);
    cable->number = ++cables_laid_;
    cable->client.port = client_port;
    cable->server.port = server_port;
    cable->client.is_one_of_several = cable->server.is_one_of_several = true;
    cables_.push_back(*cable);
    update(*cable);
    return cable;
}

Cable* Router::find_cable(std::uint64_t number) {
    for (Cable& cable : cables_) {
        if (cable.number == number) return &cable;
    }
    return nullptr;
}

void Router::update(Cable& cable) {
    bool cut = partitions_.contains(either_way(cable.client.node(), cable.server.node()));
    if (cable.client.port && cable.server.port) {
        const SimulatedRail one = rail(cable.client.node(), *cable.client.port);
        const SimulatedRail other = rail(cable.server.node(), *cable.server.port);
        cut =
            cut || one.subnet != other.subnet || std::max(one.state, other.state) != SimulatedRail::State::up;
        const auto [slower, faster] = std::minmax(one.bytes_per_second, other.bytes_per_second);
        cable.bytes_per_second = slower > 0 ? slower : faster;
    }
    cable.set_cut(cut);
}

void Router::set_partitioned(NodeId one, NodeId other, bool partitioned) {
    const auto pair = either_way(one, other);
    if (partitioned) {
        partitions_.insert(pair);
    } else {
        partitions_.erase(pair);
    }
    for (Cable& cable : cables_) update(cable);
}

void Router::kill(NodeId node) {
    for (BoundPort& listener : ports_) {
        if (listener.node == node) listener.unlink();
    }
    for (Cable& cable : cables_) {
        for (Device* device : {&cable.client, &cable.server}) {
            if (device->node() == node) device->kill();
        }
    }
}

std::vector<BoundPort*> Router::listeners_at(const SocketAddress& address) {
    std::vector<BoundPort*> found;
    for (BoundPort& listener : ports_) {
        const SocketAddress& other = listener.address;
        const bool same_host = other.is_wildcard() || address.is_wildcard() || other.ip() == address.ip();
        if (same_host && other.port() == address.port()) found.push_back(&listener);
    }
    return found;
}

std::uint16_t Router::next_port() {
    return static_cast<std::uint16_t>(first_free_port + (ports_given_++ % free_ports));
}

}  // namespace belay::detail::sim
