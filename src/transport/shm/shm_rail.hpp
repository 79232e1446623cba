// Native operations between two processes. The initiator copies, inside a gate that the owner can close.
//
// A gate is one shared word: a ticket that names the lease, a bit for "closed" and a bit for "entered".
// Closing a gate that is not entered is a complete fence, and needs nothing from the peer.
#pragma once

#include "transport/rail.hpp"
#include "transport/shm/channel.hpp"
#include "transport/shm/gpu_borrower.hpp"
#include "transport/shm/gpu_lender.hpp"

#include <map>
#include <memory>

namespace belay::detail::shm {

/// A request on host memory is over when post() returns. Those on GPU memory go through a GpuRing.
class ShmRail final : public Rail {
public:
    /// Hears every notice, as some are for the link.
    using OnNotice = std::function<void(Notice, const Descriptor&)>;

    /// With `cross_memory`, the peer may use process_vm_writev on memory that is not from the pool.
    ShmRail(Loop& loop, std::shared_ptr<Channel> channel, bool cross_memory, OnNotice on_notice);

    /// Empties the socket, and maps and unmaps the peer's slabs as its messages say.
    void read_socket();

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) override;
    std::unique_ptr<RemoteKey> import_key(const PackedKey& packed, std::size_t size) override;
    Posted post(const RailRequest& request, Cookie cookie) override;
    Posted post_copy(const RailCopy& copy, Cookie cookie) noexcept override;
    bool lends_message(const Region& region, std::size_t size) const noexcept override;
    bool quiesce() noexcept override;

private:
    struct Gates;
    class Gate;

    void map_slab(std::uint64_t id, const Descriptor& file);
    void map_gpu_ring(const Descriptor& file);
    Posted copy_through_gate(const RailRequest& request, Cookie cookie);

    Loop& loop_;
    Channel& channel_;
    bool cross_memory_;
    OnNotice on_notice_;
    std::shared_ptr<Gates> gates_;
    std::map<std::uint64_t, std::shared_ptr<Mapping>> peer_slabs_;
    std::unique_ptr<GpuLender> gpu_lender_;  // Each is made on first use.
    std::unique_ptr<GpuBorrower> gpu_borrower_;
};

/// Whether the word at `address` in process `peer` can be read, and is `expected`.
bool can_reach(pid_t peer, std::uint64_t address, std::uint64_t expected) noexcept;

}  // namespace belay::detail::shm
