#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/list.hpp>

#include "base/rare.hpp"

#include <atomic>

namespace belay::detail {

/// Learns what memory this thread's workers hold for their transports. The simulator's oracle is one.
class ClaimObserver : public ListNode<ClaimObserver> {
public:
    /// `parts` count from `base`. If `holder` has a hold already, that moves to this memory.
    virtual void on_hold(const void* holder, VirtualAddress base, std::span<const Range> parts,
                         bool writes) = 0;
    virtual void on_release(const void* holder) noexcept = 0;

protected:
    ClaimObserver();
    ~ClaimObserver();
};

/// This counts those of all threads, since that is quicker to read than a thread's own list.
extern constinit std::atomic<unsigned> claim_observer_count;
inline bool claims_may_be_observed() noexcept {
    return claim_observer_count.load(std::memory_order_relaxed) != 0;
}

BELAY_RARE void tell_of_hold(const void* holder, VirtualAddress base, std::span<const Range> parts,
                             bool writes);
BELAY_RARE void tell_of_release(const void* holder) noexcept;

inline void announce_hold(const void* holder, VirtualAddress base, std::span<const Range> parts,
                          bool writes) {
    if (claims_may_be_observed()) tell_of_hold(holder, base, parts, writes);
}

inline void announce_release(const void* holder) noexcept {
    if (claims_may_be_observed()) tell_of_release(holder);
}

}  // namespace belay::detail
