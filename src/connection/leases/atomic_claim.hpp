#pragma once

#include <belay/detail/ref.hpp>

#include "memory/footprint.hpp"

namespace belay::detail {

/// Marks memory as lent for the atomics of one domain: the processor (null), or a device. Atomics of two
/// domains are not atomic against each other, so within the process their claims may not overlap.
class AtomicClaim : Immovable {
public:
    AtomicClaim() = default;
    ~AtomicClaim() { release(); }

    /// Returns false if another domain has any of it. `runs` count from `base`, and must outlive the claim.
    bool acquire(const void* domain, VirtualAddress base, std::span<const Range> runs);
    void release() noexcept;

    const void* domain() const noexcept { return domain_; }

private:
    const void* domain_ = nullptr;
    Footprint footprint_;
};

}  // namespace belay::detail
