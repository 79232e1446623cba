#pragma once

#include "base/read_ahead.hpp"
#include "connection/wire.hpp"

#include <bit>

namespace belay::detail {

/// Finds leases by id. They are mostly used in the order in which they were made, so they are kept in that
/// order, and each search fetches the leases that the next ones are likely to be for.
///
/// An id has at most one entry, which a removal only empties. All is built afresh when the entries have run
/// out.
template <class Lease>
class LeaseIndex {
public:
    std::size_t size() const noexcept { return size_; }

    /// Returns null if there is none.
    Lease* find(wire::LeaseId id) const noexcept {
        const std::size_t index = index_of(id);
        return index != none ? entries_[index].lease : nullptr;
    }
    /// Starts to fetch what adding `id`, or a search in vain, will need.
    void prefetch(wire::LeaseId id) const noexcept {
        if (!slots_.empty()) __builtin_prefetch(&slots_[first_slot(id)]);
    }

    /// No lease in the index may have that id.
    void add(wire::LeaseId id, Lease& lease) {
        if (2 * entries_.size() == slots_.size()) rebuild();
        put({id, &lease});
        ++size_;
    }
    /// Returns whether it was there.
    bool remove(wire::LeaseId id) noexcept {
        const std::size_t index = index_of(id);
        if (index == none || std::exchange(entries_[index].lease, nullptr) == nullptr) return false;
        --size_;
        return true;
    }

    /// `visit` may remove leases, but not add any.
    template <class Visit>
    void for_each(Visit visit) const {
        for (const Entry& entry : entries_) {
            if (entry.lease != nullptr) visit(*entry.lease);
        }
    }

private:
    struct Entry {
        wire::LeaseId id;
        Lease* lease;
    };
    /// Within mask() it has the number of an entry, counted from one. Above that are bits of the id, which
    /// spare most searches a look at the wrong entry. It is zero while it is free.
    using Slot = std::uint32_t;
    static constexpr std::size_t none = SIZE_MAX;

    Slot mask() const noexcept { return static_cast<Slot>(slots_.size() - 1); }
    std::size_t first_slot(wire::LeaseId id) const noexcept {
        constexpr std::uint64_t golden_ratio = 0x9E37'79B9'7F4A'7C15;
        return (id * golden_ratio) >> (std::countl_zero(slots_.size()) + 1);
    }
    bool is_at(std::size_t index, wire::LeaseId id) const noexcept {
        return index < entries_.size() && entries_[index].id == id;
    }
    /// Returns the slot that has `id`, or else the free one that would.
    std::size_t slot_for(wire::LeaseId id) const noexcept {
        for (std::size_t place = first_slot(id);; place = (place + 1) & mask()) {
            const Slot slot = slots_[place];
            if (slot == 0 || (((slot ^ id) & ~mask()) == 0 && is_at((slot & mask()) - 1, id))) return place;
        }
    }

    std::size_t index_of(wire::LeaseId id) const noexcept {
        if (is_at(last_found_, id)) return last_found_;
        if (is_at(last_found_ + 1, id)) return on_found(last_found_ + 1);
        if (is_at(last_found_empty_ + 1, id)) return on_found(last_found_empty_ + 1);
        const Slot slot = slots_.empty() ? 0 : slots_[slot_for(id)];
        return slot != 0 ? on_found((slot & mask()) - 1) : none;
    }
    std::size_t on_found(std::size_t index) const noexcept {
        if (entries_[index].lease == nullptr) return last_found_empty_ = index;
        constexpr std::size_t near = 2, far = 4;
        if (index + far < entries_.size()) {
            if (const Lease* lease = entries_[index + far].lease) prefetch_bytes<sizeof(Lease)>(lease);
            if (const Lease* lease = entries_[index + near].lease) lease->prefetch_parts();
        }
        return last_found_ = index;
    }

    void put(Entry entry) noexcept {
        Slot& slot = slots_[slot_for(entry.id)];
        if (slot == 0) {
            entries_.emplace_back();
            slot = static_cast<Slot>((entry.id & ~mask()) | entries_.size());
        }
        entries_[(slot & mask()) - 1] = entry;
    }
    [[gnu::noinline]] void rebuild() {
        const std::size_t capacity = std::bit_ceil(std::max<std::size_t>(size_ + (size_ / 2), 8));
        LeaseIndex fresh;
        fresh.entries_.reserve(capacity);
        fresh.slots_.resize(2 * capacity);
        for (const Entry& entry : entries_) {
            if (entry.lease != nullptr) fresh.put(entry);
        }
        fresh.size_ = size_;
        *this = std::move(fresh);
    }

    RecycledVector<Entry> entries_;
    RecycledVector<Slot> slots_;
    std::size_t size_ = 0;
    // The peer's releases trail behind the leases that are being revoked, so each has its own place.
    mutable std::size_t last_found_ = 0, last_found_empty_ = 0;
};

}  // namespace belay::detail
