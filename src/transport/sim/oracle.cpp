#include "transport/sim/oracle.hpp"

#include "base/bytes.hpp"

#include <fmt/core.h>

namespace belay::detail::sim {

bool Oracle::permits(Ticket ticket, MemoryRange memory, bool writes, std::string_view access) {
    for (auto next = holds_.lower_bound(ticket.newest); next != holds_.end() && next->first >= ticket.oldest;
         ++next) {
        Hold& hold = next->second;
        if ((hold.writes || !writes) && hold.covers(memory)) return true;
    }
    report_(
        fmt::format("a device {} {} bytes that had been released, reused or fenced", access, memory.size));
    return false;
}

// The search goes outwards from the last hit, as devices go through thousands of pages roughly in order.
bool Oracle::Hold::covers(MemoryRange memory) noexcept {
    const std::size_t offset = number_of(memory.start) - number_of(base);
    for (std::size_t distance = 0; distance < parts.size(); ++distance) {
        for (const std::size_t index : {last_hit + distance, last_hit - distance}) {
            if (index >= parts.size() || !fits(offset - parts[index].offset, memory.size, parts[index].size))
                continue;
            last_hit = index;
            return true;
        }
    }
    return false;
}

void Oracle::on_hold(const void* holder, VirtualAddress base, std::span<const Range> parts, bool writes) {
    const auto [entry, is_new] = numbers_.try_emplace(holder, last_number_ + 1);
    if (is_new) ++last_number_;
    holds_.insert_or_assign(entry->second, Hold{base, {parts.begin(), parts.end()}, writes});
}

void Oracle::on_release(const void* holder) noexcept {
    if (const auto entry = numbers_.extract(holder)) holds_.erase(entry.mapped());
}

}  // namespace belay::detail::sim
