#pragma once

#include "support/socket.hpp"

#include <optional>
#include <string>
#include <vector>

namespace belay::test {

/// An RDMA device, and the network interface under it.
struct DeviceLink {
    std::string device, interface;
};

/// The two that the variable names, or none.
std::vector<DeviceLink> cuttable_links(const std::string& variable = "BELAY_TEST_CUTTABLE");
/// Cuts or heals the way between those two interfaces. False if the system refuses.
bool set_cut(const std::vector<DeviceLink>& links, bool cut);

/// Two network namespaces of this process's own, joined by a veth pair. They end with the process.
class Network {
public:
    enum Side { near, far };

    /// Nothing without the privilege, iproute2 or veth. Call it in a child: there may be no way back.
    /// Soft-RoCE works only in the first namespace, so its `links` stay there, and are cut along with the
    /// pair.
    static std::optional<Network> make(std::vector<DeviceLink> links);
    /// Both sides in one namespace, on its loopback interface. UCX and libfabric open sockets when they
    /// please, and so cannot be kept in two namespaces of one thread.
    static std::optional<Network> make_loopback();
    std::string host(Side side) const;

    /// Sockets that are made from now on belong to that side.
    void enter(Side side) const;
    /// From now on they belong to the namespace that the process had before.
    void leave() const;
    /// Packets vanish in both directions, with no error or change of link state to tell of it.
    void cut() const { set_partitioned(true); }
    void heal() const { set_partitioned(false); }

private:
    void set_partitioned(bool partitioned) const;

    Socket original_, near_, far_;  // the namespaces
    std::vector<DeviceLink> links_;
};

}  // namespace belay::test
