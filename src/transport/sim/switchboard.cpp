#include "transport/sim/switchboard.hpp"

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

SocketAddress Switchboard::resolve(const std::string& host, std::uint16_t port) {
    const std::vector<SocketAddress> numeric = resolve_numeric(host, port);
    if (!numeric.empty()) return numeric.front();
    return resolve(hosts_.try_emplace(host, numbered_host(254, hosts_.size())).first->second, port);
}

void Switchboard::add(Extension& extension, const std::string& host, std::uint16_t port) {
    const auto shares = [&](const Extension* other) {
        return port != 0 && extension.shares_port && other->shares_port;
    };
    for (std::size_t tries = port != 0 ? 1 : free_ports; tries > 0; --tries) {
        extension.address = resolve(host, port != 0 ? port : next_port());
        if (std::ranges::all_of(listeners_at(extension.address), shares))
            return extensions_.push_back(extension);
    }
    system_failure(Errc::refused, "cannot listen on " + extension.address.to_string(), EADDRINUSE).raise();
}

std::pair<Ref<Cable>, SocketAddress> Switchboard::call(NodeId caller, const SocketAddress& address) {
    const std::vector<Extension*> listeners = listeners_at(address);
    if (listeners.empty()) nobody_listening(address).raise();
    Extension& listener = *listeners[world_.dice.below(listeners.size())];

    auto cable = make_ref<Cable>(world_, caller, listener.node);
    cables_.push_back(*cable);
    cable->set_cut(partitions_.contains(either_way(caller, listener.node)));
    const SocketAddress own = resolve(numbered_host(255, caller), next_port());
    listener.on_call(*cable, own);
    return {std::move(cable), own};
}

void Switchboard::set_partitioned(NodeId one, NodeId other, bool partitioned) {
    const auto pair = either_way(one, other);
    if (partitioned) {
        partitions_.insert(pair);
    } else {
        partitions_.erase(pair);
    }
    for (Cable& cable : cables_) {
        if (either_way(cable.client.node(), cable.server.node()) == pair) cable.set_cut(partitioned);
    }
}

void Switchboard::kill(NodeId node) {
    for (Extension& extension : extensions_) {
        if (extension.node == node) extension.unlink();
    }
    for (Cable& cable : cables_) {
        for (Device* device : {&cable.client, &cable.server}) {
            if (device->node() == node) device->kill();
        }
    }
}

std::vector<Extension*> Switchboard::listeners_at(const SocketAddress& address) {
    std::vector<Extension*> found;
    for (Extension& extension : extensions_) {
        const SocketAddress& other = extension.address;
        const bool same_host = other.is_wildcard() || address.is_wildcard() || other.ip() == address.ip();
        if (same_host && other.port() == address.port()) found.push_back(&extension);
    }
    return found;
}

std::uint16_t Switchboard::next_port() {
    return static_cast<std::uint16_t>(first_free_port + (ports_given_++ % free_ports));
}

}  // namespace belay::detail::sim
