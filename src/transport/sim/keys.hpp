#pragma once

#include "transport/sim/packet.hpp"
#include "transport/sim/world.hpp"

#include <map>

namespace belay::detail::sim {

/// The memory that a device lets its peer reach. As on the least careful of real devices, a key works until
/// it is fenced, even after its link has stopped or its Exposure is gone.
class Keys : Pinned {
public:
    explicit Keys(World& world) noexcept : world_(world) {}

    /// `keeper` keeps this alive.
    std::unique_ptr<Exposure> expose(Bytes memory, Ref<RefCounted> keeper);
    /// Makes `access` its own answer. False if its key has been withdrawn.
    bool serve(Packet& access);
    /// From here on a fence is never slow.
    void on_link_stopped() noexcept { link_stopped_ = true; }

private:
    class Key;
    struct Window {
        Bytes memory;
        Oracle::Ticket ticket;
        bool forced = false;  // it was withdrawn from a peer that still holds the key
    };

    World& world_;
    std::map<std::uint64_t, Window> windows_;
    std::uint64_t next_key_ = 1;
    bool link_stopped_ = false;
};

}  // namespace belay::detail::sim
