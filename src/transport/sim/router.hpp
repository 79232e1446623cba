#pragma once

#include "transport/sim/cable.hpp"

#include <map>
#include <set>
#include <string>

namespace belay::detail::sim {

/// A listener, as the router knows it.
class BoundPort : public ListNode<BoundPort> {
public:
    virtual void on_connect(Cable& cable, const SocketAddress& caller) = 0;

    NodeId node = 0;
    SocketAddress address;
    PortSharing sharing = PortSharing::none;

protected:
    ~BoundPort() = default;
};

/// Who listens where, and who can reach whom. All workers share one space of addresses.
class Router : Immovable {
public:
    explicit Router(World& world) noexcept : world_(world) {}

    /// Every host name exists, and has an address of its own.
    SocketAddress resolve(const std::string& host, std::uint16_t port);
    /// Sets its address. Throws `refused` if that is taken.
    void add(BoundPort& listener, const std::string& host, std::uint16_t port);
    /// Returns the caller's address, too. Throws `refused` if nobody listens.
    std::pair<Ref<Cable>, SocketAddress> connect(NodeId caller, const SocketAddress& address);

    // The devices of each worker, and the cables between them.

    std::size_t rail_count(NodeId node) const;
    /// Whether the worker is to use several, if the peer will.
    bool names_rails(NodeId node) const { return world_.options().rails > 1 || rail_counts_.contains(node); }
    SimulatedRail rail(NodeId node, std::size_t port) const;
    void set_rail(NodeId node, std::size_t port, const SimulatedRail& rail);
    void set_rail_count(NodeId node, std::size_t count) { rail_counts_[node] = count; }
    Ref<Cable> lay_cable(NodeId client, std::size_t client_port, NodeId server, std::size_t server_port);
    /// Returns null if the cable has gone.
    Cable* find_cable(std::uint64_t number);
    /// Call it after changing a device's port.
    void update(Cable& cable);

    void set_partitioned(NodeId one, NodeId other, bool partitioned);
    void kill(NodeId node);

private:
    std::vector<BoundPort*> listeners_at(const SocketAddress& address);
    std::uint16_t next_port();

    World& world_;
    std::map<std::string, std::string, std::less<>> hosts_{{"localhost", "127.0.0.1"}};
    List<BoundPort> ports_;
    List<Cable> cables_;
    std::set<std::pair<NodeId, NodeId>> partitions_;
    std::map<NodeId, std::size_t> rail_counts_;
    std::map<std::pair<NodeId, std::size_t>, SimulatedRail> rails_;
    std::uint64_t cables_laid_ = 0;
    std::size_t ports_given_ = 0;
};

}  // namespace belay::detail::sim
