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
    std::size_t ports_given_ = 0;
};

}  // namespace belay::detail::sim
