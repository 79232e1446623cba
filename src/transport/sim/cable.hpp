#pragma once

#include "transport/sim/device.hpp"

#include <array>
#include <deque>

namespace belay::detail::sim {

/// Two devices, and a wire each way that delays packets but keeps their order. Packets keep it alive.
class Cable final : public RefCounted, public ListNode<Cable> {
public:
    Cable(World& world, NodeId client, NodeId server);

    void carry(const Device& from, Packet packet);
    /// The packet overtakes all that is on the wire.
    void carry_ahead(const Device& from, Packet packet);
    /// While it is cut, nothing arrives.
    void set_cut(bool cut);
    /// Has `device` lose its peer if the cable is cut now, and stays so.
    void watch_for_silence(Device& device);

    Device client;
    Device server;
    std::uint64_t number = 0;     ///< A client finds the cable of a rail by this.
    double bytes_per_second = 0;  ///< Zero means no limit.

private:
    struct InFlight {
        Packet packet;
        TimePoint due;
    };
    struct Wire {
        Device& destination;
        std::deque<InFlight> packets{};
        bool arrival_due = false;
        TimePoint free_at{};
    };

    Wire& wire_from(const Device& device) noexcept { return wires_[&device == &client ? 0 : 1]; }
    void await_arrival(Wire& wire);

    World& world_;
    std::array<Wire, 2> wires_;
    bool cut_ = false;
    std::uint64_t changes_ = 0;  // It counts the changes of cut_.
};

}  // namespace belay::detail::sim
