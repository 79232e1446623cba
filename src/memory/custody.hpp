#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/list.hpp>

namespace belay::detail {

/// Learns what memory this thread's workers hold for their transports, so that it can check those.
class CustodyObserver : public ListNode<CustodyObserver> {
public:
    /// `parts` count from `base`, and last until on_release().
    virtual void on_hold(const void* holder, const std::byte* base, std::span<const Range> parts,
                         bool writes) = 0;
    virtual void on_release(const void* holder) noexcept = 0;

protected:
    CustodyObserver();
    ~CustodyObserver();
};

/// Null while there are none.
[[gnu::tls_model("initial-exec")]] extern thread_local constinit List<CustodyObserver>* custody_observers;

inline void announce_hold(const void* holder, const std::byte* base, std::span<const Range> parts,
                          bool writes) {
    if (custody_observers == nullptr) return;
    for (CustodyObserver& observer : *custody_observers) observer.on_hold(holder, base, parts, writes);
}

inline void announce_release(const void* holder) noexcept {
    if (custody_observers == nullptr) return;
    for (CustodyObserver& observer : *custody_observers) observer.on_release(holder);
}

}  // namespace belay::detail
