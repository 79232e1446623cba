#pragma once

#include "memory/claim.hpp"
#include "memory/claim_observer.hpp"

namespace belay::detail {

/// A hold on one range that takes no lock. A Claim is built for it only if it is abandoned or waited for.
class LazyClaim {
public:
    /// Comes before the device gets the address. Then either keep() the memory, or release() the claim.
    void cover(MemoryRange range, bool writes) noexcept {
        start_.store(range.start, std::memory_order_release);
        size_.store(range.size, std::memory_order_release);
        writes_ = writes;
        if (claims_may_be_observed()) announce();
    }
    void keep(Buffer&& buffer) noexcept { std::construct_at(&memory_, std::move(Internals::state(buffer))); }
    /// Returns the memory, for the caller to drop at a point where an owner's destructor may run.
    [[nodiscard]] Ref<BufferState> release() noexcept {
        size_.store(0, std::memory_order_release);
        if (observed_) release_observed();
        return std::move(memory_);
    }

    void abandon() { build().abandon(); }
    bool abandoned() const noexcept { return built_ && built_->abandoned(); }
    std::size_t bytes_held() const noexcept { return built_ ? built_->bytes_held() : 0; }

    /// Any thread may ask. While the claim changes, the answer may be wrong about the newer hold.
    MemoryRange range() const noexcept {
        return {start_.load(std::memory_order_acquire), size_.load(std::memory_order_acquire)};
    }
    Claim& build();

private:
    BELAY_RARE void announce() noexcept;
    BELAY_RARE void release_observed() noexcept;

    Ref<BufferState> memory_;
    std::atomic<VirtualAddress> start_{};
    std::atomic<std::size_t> size_{0};
    std::unique_ptr<Claim> built_;
    bool writes_ = false;
    bool observed_ = false;  // It has been built, or announced.
};

/// Lets Worker::settled() find some lazy claims, from any thread.
class LazyClaims : public ListNode<LazyClaims> {
public:
    /// Builds the claims of `loop` that overlap `range`. Returns false if another loop has one that does.
    static bool build_all(const Loop& loop, MemoryRange range);

protected:
    ~LazyClaims() = default;

    /// build() is called only between these two.
    void publish();
    void withdraw() noexcept;
    virtual bool build(const Loop& loop, MemoryRange range) = 0;
};

}  // namespace belay::detail
