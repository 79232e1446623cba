#include "memory/footprint.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <vector>

namespace belay::detail {

namespace {

// Indexing a footprint costs about as much as this many scans of it.
constexpr unsigned scans_before_indexing = 32;
// With more parts than this, taking each out of a tree would make a cancel slow. Such a footprint is
// sorted by itself, and every search has to look at each of those.
constexpr std::size_t most_parts_in_tree = 2048;

std::vector<MemoryRange> sorted_and_merged(const Footprint& footprint) {
    std::vector<MemoryRange> ranges;
    for (const Range& part : footprint.parts()) {
        if (part.size > 0) ranges.emplace_back(footprint.base() + part.offset, part.size);
    }
    std::ranges::sort(ranges, {}, &MemoryRange::start);
    std::size_t kept = 0;
    for (const MemoryRange range : ranges) {
        if (kept > 0 && range.start <= ranges[kept - 1].end()) {
            MemoryRange& last = ranges[kept - 1];
            last.size = number_of(std::max(last.end(), range.end())) - number_of(last.start);
        } else {
            ranges[kept++] = range;
        }
    }
    ranges.resize(kept);
    return ranges;
}

}  // namespace

bool Footprint::scan(MemoryRange range) const noexcept {
    return std::ranges::any_of(parts_, [&](const Range& part) {
        return MemoryRange(base_ + part.offset, part.size).overlaps(range);
    });
}

class FootprintSet::Index {
public:
    bool empty() const noexcept { return count_ == 0; }

    void add(Footprint& footprint) {
        ++count_;
        if (footprint.parts().size() > most_parts_in_tree) {
            large_.emplace(&footprint, sorted_and_merged(footprint));
        } else {
            for_each_tile(footprint, [this](const Tile& tile) { tiles_.insert(tile); });
        }
    }

    void remove(Footprint& footprint) noexcept {
        --count_;
        if (large_.erase(&footprint) == 0)
            for_each_tile(footprint, [this](const Tile& tile) { tiles_.erase(tile); });
    }

    Footprint* find(MemoryRange range) const noexcept {
        for (auto group = tiles_.begin(); group != tiles_.end();) {
            const std::size_t size = group->size;
            const std::uintptr_t start = number_of(range.start);
            const auto tile = tiles_.lower_bound({size, start - std::min(start, size - 1), 0});
            if (tile != tiles_.end() && tile->size == size && tile->start < number_of(range.end()))
                return reinterpret_cast<Footprint*>(tile->footprint);
            group = tiles_.lower_bound({size + 1, 0, 0});
        }
        for (const auto& [footprint, ranges] : large_) {
            const auto next = std::ranges::upper_bound(ranges, range.start, {}, &MemoryRange::end);
            if (next != ranges.end() && next->overlaps(range)) return footprint;
        }
        return nullptr;
    }

private:
    // Two tiles of one power of two cover any part exactly. Among tiles of one size, those that overlap a
    // range are neighbours, so a plain tree finds them.
    struct Tile {
        std::size_t size;
        std::uintptr_t start, footprint;
        auto operator<=>(const Tile&) const = default;
    };

    template <class Visit>
    static void for_each_tile(Footprint& footprint, Visit visit) {
        const auto identity = reinterpret_cast<std::uintptr_t>(&footprint);
        for (const Range& part : footprint.parts()) {
            if (part.size == 0) continue;
            const std::size_t size = std::bit_floor(part.size);
            const std::uintptr_t start = number_of(footprint.base() + part.offset);
            visit({size, start, identity});
            if (size != part.size) visit({size, start + part.size - size, identity});
        }
    }

    std::set<Tile, std::less<>, RecyclingAllocator<Tile>> tiles_;
    std::map<Footprint*, std::vector<MemoryRange>> large_;
    std::size_t count_ = 0;
};

FootprintSet::FootprintSet() noexcept = default;

FootprintSet::~FootprintSet() = default;

Footprint* FootprintSet::find(MemoryRange range) noexcept {
    if (range.size == 0) return nullptr;
    for (Footprint& footprint : scanned_) {
        const bool overlaps = footprint.scan(range);
        if (++footprint.searches_survived_ == scans_before_indexing) {
            if (!index_) index_ = std::make_unique<Index>();
            footprint.unlink();
            index_->add(footprint);
        }
        if (overlaps) return &footprint;
    }
    return index_ ? index_->find(range) : nullptr;
}

void FootprintSet::remove_indexed(Footprint& footprint) noexcept {
    index_->remove(footprint);
    if (index_->empty()) index_.reset();
}

}  // namespace belay::detail
