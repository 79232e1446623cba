#include "memory/busy_map.hpp"

namespace belay::detail {

void BusyMap::count(MemoryRange range, bool writes, int change) {
    if (range.size == 0) return;
    const auto first = split_at(range.start);
    const auto last = split_at(range.end());
    for (auto step = first; step != last; ++step)
        (writes ? step->second.writers : step->second.readers) += change;
    for (const auto edge : {last, first}) {
        if (edge->second == before(edge)) steps_.erase(edge);
    }
}

bool BusyMap::conflicts(MemoryRange range, bool writes) const noexcept {
    if (range.size == 0) return false;
    const auto refuses = [writes](Users users) { return users.writers > 0 || (writes && users.readers > 0); };
    auto step = steps_.upper_bound(range.start);
    if (refuses(before(step))) return true;
    for (; step != steps_.end() && step->first < range.end(); ++step) {
        if (refuses(step->second)) return true;
    }
    return false;
}

BusyMap::Users BusyMap::before(Steps::const_iterator step) const noexcept {
    return step == steps_.begin() ? Users{} : std::prev(step)->second;
}

BusyMap::Steps::iterator BusyMap::split_at(VirtualAddress address) {
    const auto step = steps_.lower_bound(address);
    if (step != steps_.end() && step->first == address) return step;
    return steps_.emplace_hint(step, address, before(step));
}

}  // namespace belay::detail
