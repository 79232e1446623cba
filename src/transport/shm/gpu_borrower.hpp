#pragma once

#include "runtime/loop.hpp"
#include "transport/shm/gpu_ring.hpp"

#include <map>

namespace belay::detail::shm {

/// The end of a GpuRing that posts requests.
class GpuBorrower final : Poller {
public:
    /// `ring` holds a GpuRing.
    GpuBorrower(Loop& loop, const Channel& channel, Mapping ring, RailEvents& events) noexcept;

    /// Throws `unsupported` if the lender cannot map the local memory.
    Posted post(const GpuKey& key, const RailRequest& request, Cookie cookie);
    void wake() noexcept;
    bool quiesce() noexcept;

private:
    /// An allocation of ours, as one of the lender's GPUs has it.
    struct Share {
        enum State { asked, mapped, refused };

        GpuAllocation allocation;
        /// While a Region that lies in the allocation lives, no other allocation can take its place.
        std::weak_ptr<const void> region;
        State state = asked;
    };
    using Place = std::pair<std::uint32_t, VirtualAddress>;  ///< The lender's GPU, and the allocation's end.
    using Shares = std::map<Place, Share>;

    /// What waits for the outcome of a slot.
    struct Awaited {
        Cookie cookie = nullptr;
        Share* share = nullptr;
    };

    std::size_t poll() override;
    bool arm() override;
    bool has_outcome() const noexcept;
    std::size_t take_outcomes() noexcept;

    bool has_room() const noexcept { return posted_ - retired_ < GpuRing::size; }
    void push(const GpuRequest::Head& head, std::span<const Extent> extents, Awaited awaited) noexcept;

    /// Returns false if the request has to wait.
    bool share_memory_of(const GpuKey& key, const RailRequest& request);
    /// Returns null if there is no room to ask.
    const Share* share_at(const GpuKey& key, Region& region, VirtualAddress address);
    bool unmap(Shares::iterator share) noexcept;
    void unmap_unused() noexcept;

    Loop& loop_;
    const Channel& channel_;
    RailEvents& events_;
    Mapping memory_;
    GpuRing& ring_;
    std::array<Awaited, GpuRing::size> awaited_{};
    std::uint64_t posted_ = 0, retired_ = 0;
    Shares shares_;
    Timer sweep_timer_{[this] { unmap_unused(); }};
    bool stopped_ = false;
};

}  // namespace belay::detail::shm
