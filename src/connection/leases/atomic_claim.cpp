#include "connection/leases/atomic_claim.hpp"

#include "base/fork.hpp"
#include "memory/busy_map.hpp"

#include <map>
#include <mutex>

namespace belay::detail {

namespace {

struct Domains {
    std::mutex mutex;
    std::map<const void*, BusyMap> claimed;
};

}  // namespace

bool AtomicClaim::acquire(const void* domain, VirtualAddress base, std::span<const Range> runs) {
    auto& domains = process_wide<Domains>();
    const std::lock_guard lock(domains.mutex);
    for (const auto& [other, claimed] : domains.claimed) {
        if (other == domain) continue;
        for (const Range& run : runs) {
            if (claimed.conflicts({base + run.offset, run.size}, true)) return false;
        }
    }
    for (const Range& run : runs) domains.claimed[domain].count({base + run.offset, run.size}, true, 1);
    domain_ = domain;
    base_ = base;
    runs_ = runs;
    return true;
}

void AtomicClaim::release() noexcept {
    if (runs_.empty()) return;
    auto& domains = process_wide<Domains>();
    const std::lock_guard lock(domains.mutex);
    const auto entry = domains.claimed.find(domain_);
    for (const Range& run : std::exchange(runs_, {}))
        entry->second.count({base_ + run.offset, run.size}, true, -1);
    if (entry->second.empty()) domains.claimed.erase(entry);
}

}  // namespace belay::detail
