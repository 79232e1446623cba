#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/list.hpp>

namespace belay::detail {

/// Learns what memory this thread's workers hold for their transports. The simulator's oracle is one.
class ClaimObserver : public ListNode<ClaimObserver> {
public:
    /// `parts` count from `base`.
    virtual void on_hold(const void* holder, VirtualAddress base, std::span<const Range> parts,
                         bool writes) = 0;
    virtual void on_release(const void* holder) noexcept = 0;

protected:
    ClaimObserver();
    ~ClaimObserver();
};

/// Null while there are none.
[[gnu::tls_model("initial-exec")]] extern thread_local constinit List<ClaimObserver>* claim_observers;

inline void announce_hold(const void* holder, VirtualAddress base, std::span<const Range> parts,
                          bool writes) {
    if (claim_observers == nullptr) return;
    for (ClaimObserver& observer : *claim_observers) observer.on_hold(holder, base, parts, writes);
}

inline void announce_release(const void* holder) noexcept {
    if (claim_observers == nullptr) return;
    for (ClaimObserver& observer : *claim_observers) observer.on_release(holder);
}

}  // namespace belay::detail
