#include "memory/claim_observer.hpp"

#include <utility>

namespace belay::detail {

constinit std::atomic<unsigned> claim_observer_count{0};

namespace {
thread_local constinit List<ClaimObserver>* claim_observers = nullptr;
}  // namespace

ClaimObserver::ClaimObserver() {
    if (claim_observers == nullptr) claim_observers = new List<ClaimObserver>;
    claim_observers->push_back(*this);
    ++claim_observer_count;
}

ClaimObserver::~ClaimObserver() {
    --claim_observer_count;
    unlink();
    if (claim_observers != nullptr && claim_observers->empty())
        delete std::exchange(claim_observers, nullptr);
}

void tell_of_hold(const void* holder, VirtualAddress base, std::span<const Range> parts, bool writes) {
    if (claim_observers == nullptr) return;
    for (ClaimObserver& observer : *claim_observers) observer.on_hold(holder, base, parts, writes);
}

void tell_of_release(const void* holder) noexcept {
    if (claim_observers == nullptr) return;
    for (ClaimObserver& observer : *claim_observers) observer.on_release(holder);
}

}  // namespace belay::detail
