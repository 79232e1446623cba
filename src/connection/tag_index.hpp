// Matching by tag among many items, for when a search from the front would be long.
#pragma once

#include <belay/detail/recycler.hpp>
#include <belay/message.hpp>

#include <algorithm>
#include <map>

namespace belay::detail {

inline bool matches(TagFilter filter, std::uint64_t tag) noexcept {
    return ((tag ^ filter.value) & filter.mask) == 0;
}

template <class Key, class Value>
using RecycledMap = std::map<Key, Value, std::less<>, RecyclingAllocator<std::pair<const Key, Value>>>;

/// Files items under filters, by age. It is a tree, because a peer could choose tags that collide in a hash.
template <class Item>
class TagIndex {
public:
    void add(TagFilter filter, std::uint64_t age, Item& item) { items_.emplace(key_of(filter, age), &item); }
    void remove(TagFilter filter, std::uint64_t age) noexcept { items_.erase(key_of(filter, age)); }

    /// Returns the oldest item under just this filter, or null.
    Item* oldest_under(TagFilter filter) const noexcept {
        const auto entry = first_under(filter);
        return entry != items_.end() ? entry->second : nullptr;
    }
    /// Returns the oldest item under any filter that matches `tag`, or null. It looks once for each mask.
    Item* oldest_matching(std::uint64_t tag) const noexcept {
        auto oldest = items_.end();
        for (auto group = items_.begin(); group != items_.end();) {
            const std::uint64_t mask = group->first.mask;
            const auto entry = first_under({tag, mask});
            if (entry != items_.end() && (oldest == items_.end() || entry->first.age < oldest->first.age))
                oldest = entry;
            group = items_.upper_bound(Key{mask, UINT64_MAX, UINT64_MAX});
        }
        return oldest != items_.end() ? oldest->second : nullptr;
    }

private:
    struct Key {
        std::uint64_t mask, value, age;
        auto operator<=>(const Key&) const = default;
    };

    static Key key_of(TagFilter filter, std::uint64_t age) noexcept {
        return {filter.mask, filter.value & filter.mask, age};
    }
    auto first_under(TagFilter filter) const noexcept {
        const auto entry = items_.lower_bound(key_of(filter, 0));
        const bool found = entry != items_.end() && entry->first == key_of(filter, entry->first.age);
        return found ? entry : items_.end();
    }

    RecycledMap<Key, Item*> items_;
};

/// Unread entries, which can be taken by age or by tag. An Entry has a `label` with its `sequence` and `tag`.
template <class Entry>
class SortedEntries : public Recycled {
public:
    bool empty() const noexcept { return entries_.empty(); }

    void add(Entry&& entry) {
        const std::uint64_t sequence = entry.label.sequence;
        Entry& kept = entries_.emplace(sequence, std::move(entry)).first->second;
        for (const std::uint64_t mask : masks_) index_.add({kept.label.tag, mask}, sequence, kept);
    }

    Entry& oldest() noexcept { return entries_.begin()->second; }
    /// Returns null if none matches.
    Entry* oldest(TagFilter filter) {
        if (is_indexed(filter.mask)) return index_.oldest_under(filter);
        for (auto& [sequence, entry] : entries_) {
            if (matches(filter, entry.label.tag)) return &entry;
        }
        return nullptr;
    }

    Entry remove(Entry& entry) noexcept {
        for (const std::uint64_t mask : masks_) index_.remove({entry.label.tag, mask}, entry.label.sequence);
        return std::move(entries_.extract(entry.label.sequence).mapped());
    }

private:
    // Each mask costs memory for every entry, so any more are served by searching.
    static constexpr std::size_t most_masks = 8;

    bool is_indexed(std::uint64_t mask) {
        if (std::ranges::find(masks_, mask) != masks_.end()) return true;
        if (masks_.size() == most_masks) return false;
        masks_.push_back(mask);
        for (auto& [sequence, entry] : entries_) index_.add({entry.label.tag, mask}, sequence, entry);
        return true;
    }

    RecycledMap<std::uint64_t, Entry> entries_;
    RecycledVector<std::uint64_t> masks_;
    TagIndex<Entry> index_;
};

}  // namespace belay::detail
