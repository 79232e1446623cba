#include "memory/claim_observer.hpp"

#include <utility>

namespace belay::detail {

[[gnu::tls_model("initial-exec")]] thread_local constinit List<ClaimObserver>* claim_observers = nullptr;

ClaimObserver::ClaimObserver() {
    if (claim_observers == nullptr) claim_observers = new List<ClaimObserver>;
    claim_observers->push_back(*this);
}

ClaimObserver::~ClaimObserver() {
    unlink();
    if (claim_observers != nullptr && claim_observers->empty())
        delete std::exchange(claim_observers, nullptr);
}

}  // namespace belay::detail
