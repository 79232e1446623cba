#include "interop/fabric/engine/registration_cache.hpp"

namespace belay::fabric::detail {

namespace {

std::uintptr_t begin_of(ConstBytes memory) noexcept {
    return reinterpret_cast<std::uintptr_t>(memory.data());
}
std::uintptr_t end_of(ConstBytes memory) noexcept { return begin_of(memory) + memory.size(); }

bool overlap(ConstBytes one, ConstBytes other) noexcept {
    return begin_of(one) < end_of(other) && begin_of(other) < end_of(one);
}

}  // namespace

RegistrationCache::Entry* RegistrationCache::find_overlapping(ConstBytes memory, auto matches) {
    if (memory.empty()) return nullptr;
    for (auto next = entries_.lower_bound(end_of(memory)); next != entries_.begin();) {
        Entry& entry = (--next)->second;
        if (next->first + longest_ <= begin_of(memory)) break;
        if (overlap(entry.memory, memory) && matches(entry)) return &entry;
    }
    return nullptr;
}

void RegistrationCache::add_storage(ConstBytes storage, Use use, const void* owner) {
    if (storage.empty()) raise(Errc::invalid_argument, "the storage to register is empty");
    const std::lock_guard lock(mutex_);
    try {
        add(storage, use, Kind::storage).owner = owner;
    } catch (const Exception& exception) {
        // A device can read a mapped file that it cannot write.
        if (exception.code() != Errc::unsupported || use == Use::source) throw;
        add(storage, Use::source, Kind::storage).owner = owner;
    }
}

void RegistrationCache::remove_storage(ConstBytes storage, const void* owner,
                                       const std::shared_ptr<void>& memory) {
    const std::lock_guard lock(mutex_);
    const auto is_left = [&](const Entry& entry) {
        const bool is_anothers = entry.kind == Kind::storage && entry.owner != owner;
        return !is_anothers && (entry.kept_alive.empty() || entry.kept_alive.back() != memory);
    };
    while (Entry* entry = find_overlapping(storage, is_left)) {
        if (!retire(*entry)) entry->kept_alive.push_back(memory);
    }
}

RegistrationCache::Hold RegistrationCache::acquire(ConstBytes memory, Use use, bool may_cache) {
    Holders holder{memory};  // This is allocated first, so that nothing can fail once there is an entry.
    const std::lock_guard lock(mutex_);
    Entry* entry = find_overlapping(memory.first(1), [&](const Entry& known) {
        return end_of(known.memory) >= end_of(memory) && known.use >= use && known.kind != Kind::retired;
    });
    ++(entry != nullptr ? stats_.hits : stats_.misses);
    const bool cacheable = may_cache && max_entries_ > 0 && memory.size() <= max_bytes_;
    if (entry == nullptr) entry = &add(memory, use, cacheable ? Kind::cached : Kind::retired);
    entry->unlink();
    entry->holders.splice(entry->holders.begin(), holder);
    trim_to(max_entries_, max_bytes_);
    return {entry, Release{this, entry->holders.begin()}};
}

RegistrationCache::Entry& RegistrationCache::add(ConstBytes memory, Use use, Kind kind) {
    Registration registration;
    try {
        registration = endpoint_.register_memory(memory, use == Use::source ? FI_WRITE : FI_WRITE | FI_READ);
    } catch (const Exception& exception) {
        if (exception.code() != Errc::out_of_memory || evictable_.empty()) throw;
        // The cache itself may be what has used up the allowance of locked memory.
        trim_to(0, 0);
        return add(memory, use, kind);
    }
    Entry& entry =
        entries_.emplace(std::piecewise_construct, std::tuple(begin_of(memory)), std::tuple())->second;
    entry.descriptor = fi_mr_desc(registration.get());
    entry.registration = std::move(registration);
    entry.memory = memory;
    entry.use = use;
    entry.kind = kind;
    longest_ = std::max(longest_, memory.size());
    if (kind == Kind::cached) {
        ++stats_.entries;
        stats_.bytes += memory.size();
    }
    return entry;
}

void RegistrationCache::release(Entry& entry, Holders::iterator holder) noexcept {
    const std::lock_guard lock(mutex_);
    entry.holders.erase(holder);
    if (entry.kind == Kind::retired) {
        released_.notify_all();
        retire(entry);
    } else if (entry.kind == Kind::cached && entry.holders.empty()) {
        evictable_.push_back(entry);
        trim_to(max_entries_, max_bytes_);
    }
}

bool RegistrationCache::invalidate(ConstBytes memory, Duration limit) {
    std::unique_lock lock(mutex_);
    const auto is_live = [](const Entry& entry) { return entry.kind != Kind::retired; };
    const auto holds_memory = [&](const Entry& entry) {
        return std::ranges::any_of(entry.holders, std::bind_front(overlap, memory));
    };
    // Transfers that start during the wait register the memory again, and are waited for too.
    released_.wait_until(lock, after(Clock::now(), limit), [&] {
        while (Entry* entry = find_overlapping(memory, is_live)) retire(*entry);
        return waiting_stopped_ || find_overlapping(memory, holds_memory) == nullptr;
    });
    // An entry without holders is still here only if the provider refused to close it, so try again.
    while (Entry* entry = find_overlapping(memory, [](const Entry& left) { return left.holders.empty(); })) {
        if (!retire(*entry)) return false;
    }
    return find_overlapping(memory, holds_memory) == nullptr;
}

void RegistrationCache::close() noexcept {
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
        Entry& entry = (next++)->second;
        if (!retire(entry)) static_cast<void>(endpoint_.deregister(entry.registration));
    }
}

void RegistrationCache::stop_waiting() noexcept {
    const std::lock_guard lock(mutex_);
    waiting_stopped_ = true;
    released_.notify_all();
}

CacheStats RegistrationCache::stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
}

// A retired entry is never handed out again. Returns whether it could also be closed and erased.
bool RegistrationCache::retire(Entry& entry) noexcept {
    entry.unlink();
    if (std::exchange(entry.kind, Kind::retired) == Kind::cached) {
        --stats_.entries;
        stats_.bytes -= entry.memory.size();
    }
    if (!entry.holders.empty() || !endpoint_.deregister(entry.registration)) return false;
    auto position = entries_.lower_bound(begin_of(entry.memory));
    while (&position->second != &entry) ++position;
    entries_.erase(position);
    return true;
}

void RegistrationCache::trim_to(std::size_t entries, std::size_t bytes) noexcept {
    while (!evictable_.empty() && (stats_.entries > entries || stats_.bytes > bytes))
        retire(evictable_.front());
}

}  // namespace belay::fabric::detail
