// Native operations between two processes: the initiator copies, inside a gate that the owner can close.
//
// A gate is one shared word: a ticket that names the lease, a bit for "closed" and a bit for "entered".
// Closing one that is not entered is a complete fence, and needs nothing from the peer, stalled or not.
#pragma once

#include "memory/region.hpp"
#include "transport/link.hpp"
#include "transport/shm/channel.hpp"

#include <map>
#include <memory>
#include <vector>

namespace belay::detail::shm {

/// The owner's side. Exposures share it, to finish their fences after the link has gone.
class Exporter : public std::enable_shared_from_this<Exporter> {
public:
    Exporter(std::shared_ptr<Channel> channel, bool cross_memory) noexcept
        : channel_(std::move(channel)), cross_memory_(cross_memory) {}

    Result<std::unique_ptr<Exposure>> expose(Region& region, Bytes memory);
    /// The peer could not map that slab, so its next lease sends it again.
    void on_slab_missed(std::uint64_t id) noexcept { shared_slabs_.erase(id); }

private:
    class Gate;

    bool share(const std::shared_ptr<const SharedFile>& slab);

    std::shared_ptr<Channel> channel_;
    bool cross_memory_;
    std::map<std::uint64_t, std::weak_ptr<const SharedFile>> shared_slabs_;
    std::vector<std::uint32_t> free_gates_;
    std::uint32_t gates_used_ = 0;
    std::uint64_t last_ticket_ = 0;
};

/// The initiator's side.
class Importer {
public:
    /// `exporter` is this end's, whose notes come by the same socket.
    Importer(Channel& channel, Exporter& exporter) noexcept : channel_(channel), exporter_(exporter) {}

    /// Empties the socket, mapping and unmapping the peer's slabs as it says.
    void read_notes();
    std::unique_ptr<Import> import_key(const NativeKey& key, std::size_t size);
    Posted post(const NativeRequest& request) const;

private:
    void map_slab(std::uint64_t id, const Descriptor& file);

    Channel& channel_;
    Exporter& exporter_;
    std::map<std::uint64_t, std::shared_ptr<Mapping>> slabs_;
};

/// Whether the word at `address` in process `peer` can be read, and is `expected`.
bool can_reach(pid_t peer, std::uint64_t address, std::uint64_t expected) noexcept;

}  // namespace belay::detail::shm
