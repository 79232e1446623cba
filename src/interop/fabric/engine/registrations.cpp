#include "interop/fabric/engine/registrations.hpp"

namespace belay::fabric::detail {

namespace {

std::uintptr_t first_address(ConstBytes memory) noexcept {
    return reinterpret_cast<std::uintptr_t>(memory.data());
}

bool share_bytes(ConstBytes one, ConstBytes other) noexcept {
    return first_address(one) < first_address(other) + other.size() &&
           first_address(other) < first_address(one) + one.size();
}

}  // namespace

template <class Predicate>
Registrations::Entry* Registrations::find_overlapping(ConstBytes memory, Predicate matches) const {
    if (memory.empty()) return nullptr;
    const std::uintptr_t begin = first_address(memory);
    for (auto next = index_.lower_bound(begin + memory.size()); next != index_.begin();) {
        Entry* entry = (--next)->second;
        if (entry->begin + longest_ <= begin) break;
        if (entry->end > begin && matches(*entry)) return entry;
    }
    return nullptr;
}

void Registrations::add_storage(ConstBytes storage, Use use) {
    if (storage.empty()) raise(Errc::invalid_argument, "the storage to register is empty");
    const std::lock_guard lock(mutex_);
    add(storage, use, Kind::storage);
}

Registrations::Hold Registrations::acquire(ConstBytes memory, Use use, bool may_cache) {
    Holders holder{memory};  // first, so that nothing can fail once there is an entry
    const std::lock_guard lock(mutex_);
    const std::uintptr_t end = first_address(memory) + memory.size();
    Entry* entry = find_overlapping(memory.first(1), [&](const Entry& candidate) {
        return candidate.end >= end && candidate.use >= use && candidate.kind != Kind::retired;
    });
    if (entry == nullptr) {
        ++stats_.misses;
        const bool cacheable = may_cache && max_entries_ > 0 && memory.size() <= max_bytes_;
        entry = &add(memory, use, cacheable ? Kind::cached : Kind::retired);
    } else {
        ++stats_.hits;
        move_to(kept_, *entry);
    }
    entry->holders.splice(entry->holders.begin(), holder);
    trim_to(max_entries_, max_bytes_);
    return {entry, Release{this, entry->holders.begin()}};
}

Registrations::Entry& Registrations::add(ConstBytes memory, Use use, Kind kind) {
    Region region = register_making_room(memory, use);
    void* descriptor = fi_mr_desc(region.get());
    const std::uintptr_t begin = first_address(memory);
    Entry& entry =
        kept_.emplace_back(Entry{std::move(region), descriptor, begin, begin + memory.size(), use, kind});
    entry.list = &kept_;
    entry.in_list = std::prev(kept_.end());
    entry.in_index = index_.emplace(begin, &entry);
    longest_ = std::max(longest_, memory.size());
    if (kind == Kind::cached) {
        ++stats_.entries;
        stats_.bytes += memory.size();
    }
    return entry;
}

Region Registrations::register_making_room(ConstBytes memory, Use use) {
    const std::uint64_t access = use == Use::source ? FI_WRITE : FI_WRITE | FI_READ;
    try {
        return endpoint_.register_memory(memory, access);
    } catch (const Exception& exception) {
        if (exception.code() != Errc::out_of_memory || evictable_.empty()) throw;
    }
    // The cache itself may be what has used up the allowance of locked memory.
    trim_to(0, 0);
    return endpoint_.register_memory(memory, access);
}

void Registrations::release(Entry& entry, Holders::iterator holder) noexcept {
    const std::lock_guard lock(mutex_);
    entry.holders.erase(holder);
    if (entry.kind == Kind::retired) released_.notify_all();
    if (!entry.holders.empty() || entry.kind == Kind::storage) return;
    if (entry.kind == Kind::retired) return retire(entry);
    move_to(evictable_, entry);
    trim_to(max_entries_, max_bytes_);
}

bool Registrations::invalidate(ConstBytes memory, Duration limit) {
    std::unique_lock lock(mutex_);
    const auto is_live = [](const Entry& entry) { return entry.kind != Kind::retired; };
    const auto holds_memory = [&](const Entry& entry) {
        return std::ranges::any_of(entry.holders, [&](ConstBytes held) { return share_bytes(held, memory); });
    };
    bool is_free = false;
    // Transfers that start during the wait register the memory again, and are waited for too.
    wait_at_most(limit, released_, lock, [&] {
        while (Entry* entry = find_overlapping(memory, is_live)) retire(*entry);
        is_free = find_overlapping(memory, holds_memory) == nullptr;
        return is_free || given_up_;
    });
    return is_free;
}

void Registrations::close() noexcept {
    const std::lock_guard lock(mutex_);
    for (auto next = index_.begin(); next != index_.end();) {
        Entry& entry = *(next++)->second;
        entry.region.reset();
        retire(entry);
    }
}

void Registrations::give_up() noexcept {
    const std::lock_guard lock(mutex_);
    given_up_ = true;
    released_.notify_all();
}

CacheStats Registrations::stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
}

// A retired entry is never handed out again, and goes with its last holder.
void Registrations::retire(Entry& entry) noexcept {
    if (std::exchange(entry.kind, Kind::retired) == Kind::cached) {
        --stats_.entries;
        stats_.bytes -= entry.end - entry.begin;
    }
    if (!entry.holders.empty()) return;
    index_.erase(entry.in_index);
    entry.list->erase(entry.in_list);
}

void Registrations::move_to(std::list<Entry>& list, Entry& entry) noexcept {
    list.splice(list.end(), *std::exchange(entry.list, &list), entry.in_list);
}

void Registrations::trim_to(std::size_t entries, std::size_t bytes) noexcept {
    while (!evictable_.empty() && (stats_.entries > entries || stats_.bytes > bytes))
        retire(evictable_.front());
}

}  // namespace belay::fabric::detail
