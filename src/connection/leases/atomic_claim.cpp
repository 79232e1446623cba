#include "connection/leases/atomic_claim.hpp"

#include "base/fork.hpp"

#include <map>
#include <mutex>

namespace belay::detail {

namespace {

struct Domains {
    std::mutex mutex;
    std::map<const void*, FootprintSet> claimed;
};

}  // namespace

bool AtomicClaim::acquire(const void* domain, VirtualAddress base, std::span<const Range> runs) {
    auto& domains = process_wide<Domains>();
    const std::lock_guard lock(domains.mutex);
    for (auto& [other, claimed] : domains.claimed) {
        if (other == domain) continue;
        for (const Range& run : runs) {
            if (claimed.find({base + run.offset, run.size}) != nullptr) return false;
        }
    }
    footprint_.cover(base, runs);
    if (!runs.empty()) domains.claimed[domain].add(footprint_);
    domain_ = domain;
    return true;
}

void AtomicClaim::release() noexcept {
    if (footprint_.parts().empty()) return;
    auto& domains = process_wide<Domains>();
    const std::lock_guard lock(domains.mutex);
    const auto entry = domains.claimed.find(domain_);
    entry->second.remove(footprint_);
    footprint_.cover({}, {});
    if (entry->second.empty()) domains.claimed.erase(entry);
}

}  // namespace belay::detail
