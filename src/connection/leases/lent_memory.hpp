#pragma once

#include "connection/scatter.hpp"
#include "connection/staging/staged_memory.hpp"
#include "memory/claim.hpp"
#include "memory/claim_observer.hpp"

namespace belay::detail {

/// The memory of a lease: pages of one buffer, or several whole buffers. It claims them until release().
class LentMemory : Immovable {
public:
    struct Pages {
        Buffer buffer;
        PageTable table;
    };

    LentMemory(Pages pages, bool writes);
    /// There is at least one.
    LentMemory(std::span<const Buffer> buffers, bool writes);
    ~LentMemory() { announce_release(this); }

    /// They count from start().
    const PageTable& pages() const noexcept { return pages_; }
    VirtualAddress start() const noexcept { return start_; }
    /// Returns start() for the processor. Throws `unsupported` if any of it is device memory.
    std::byte* host_start() const { return strictest_region_->host_bytes({start_, 0}).data(); }
    /// Returns null if it is all host memory.
    std::unique_ptr<StagedMemory> stage(Context& context, Runnable& on_progress) const;
    /// Returns null for several allocations, since one key for them all would expose what lies between.
    Region* region() const noexcept { return one_allocation_ ? strictest_region_ : nullptr; }

    const Buffer& first_buffer() const noexcept { return claims().front().buffer(); }

    /// Whether the processor can touch the next `size` bytes of `place`, which it cannot if their file has
    /// shrunk.
    bool backs(const Scatter& place, std::size_t size) noexcept { return !may_shrink_ || probe(place, size); }

    void abandon() noexcept;
    std::size_t bytes_held() const noexcept;
    /// Gives each Buffer to `take`.
    template <class Take>
    void release(Take take) noexcept {
        announce_release(this);
        for (Claim& claim : claims()) take(claim.release());
    }

private:
    std::span<Claim> claims() noexcept {
        return many_claims_.empty() ? std::span(&one_claim_, 1) : std::span(many_claims_);
    }
    std::span<const Claim> claims() const noexcept { return const_cast<LentMemory*>(this)->claims(); }
    bool probe(const Scatter& place, std::size_t size) noexcept;

    PageTable pages_;
    Claim one_claim_;
    RecycledVector<Claim> many_claims_;
    VirtualAddress start_{};
    Region* strictest_region_;
    bool one_allocation_ = true;
    bool may_shrink_ = true;
};

}  // namespace belay::detail
