#pragma once

#include "transport/sim/packet.hpp"
#include "transport/sim/world.hpp"

#include <map>

namespace belay::detail::sim {

/// What a PackedKey holds.
struct WireKey {
    std::uint64_t number, address;
};

/// The memory that a device lets its peer reach. As on the least careful of real devices, a key works until
/// it is fenced, even after its link has stopped or its ExportedKey is gone.
class Keys : Immovable {
public:
    enum class Fencing { sometimes_slow, impossible, prompt };

    explicit Keys(World& world) noexcept : world_(world) {}

    /// The key holds `keeper`, which keeps this object alive.
    std::unique_ptr<ExportedKey> export_key(MemoryRange memory, Oracle::Ticket ticket,
                                            Ref<RefCounted> keeper);
    /// Performs `access`, and turns it into its own answer. Returns false if its key has been withdrawn.
    bool serve(Packet& access);

    Fencing fencing = Fencing::sometimes_slow;

private:
    class Key;
    struct Window {
        MemoryRange memory;
        Oracle::Ticket ticket;
        bool forced = false;  // It was withdrawn from a peer that still holds the key.
    };

    World& world_;
    std::map<std::uint64_t, Window> windows_;
    std::uint64_t next_key_ = 1;
};

}  // namespace belay::detail::sim
