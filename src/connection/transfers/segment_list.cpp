#include "connection/transfers/segment_list.hpp"

#include <optional>

namespace belay::detail {

namespace {

/// A local and a remote number, which share their instructions.
using Pair [[gnu::vector_size(16)]] = std::uint64_t;

struct Sizes {
    std::size_t total;
    std::size_t bound;  // No segment is larger. If all are alike, it is their size.
};

// A shorter way for many segments. Returns nothing if any is empty or may be out of bounds.
[[gnu::noinline]] std::optional<Sizes> list_in_pairs(std::span<const Segment> segments, MemoryRange local,
                                                     Range remote, Extent* extents, Range* ranges) noexcept {
    static_assert(offsetof(Segment, remote_offset) == offsetof(Extent, remote) &&
                  sizeof(Segment) == sizeof(Extent));
    const Pair starts{number_of(local.start), remote.offset}, limits{local.size, remote.size};
    // The top two bits are clear in any valid number. Adding `headroom` to the offset of a segment's last
    // byte sets one of them unless that byte is within the limit.
    constexpr std::uint64_t too_large = std::uint64_t{1} << 62;
    const Pair headroom = too_large - limits;
    Pair suspects = limits, all_extras{}, total{};
#pragma GCC unroll 4
    for (std::size_t index = 0; index < segments.size(); ++index) {
        const auto* const segment = reinterpret_cast<const std::byte*>(&segments[index]);
        const auto offsets = load_unaligned<Pair>(segment);
        const auto tail = load_unaligned<Pair>(segment + offsetof(Segment, remote_offset));
        const Pair sizes = __builtin_shufflevector(tail, tail, 1, 1);
        const Pair places = starts + offsets, range = __builtin_shufflevector(offsets, sizes, 0, 2);
        std::memcpy(static_cast<void*>(&extents[index]), &places, sizeof places);
        std::memcpy(&extents[index].size, &sizes, sizeof(Extent::size));
        std::memcpy(&ranges[index], &range, sizeof range);
        total += sizes;
        const Pair extras = sizes - 1;
        all_extras |= extras;
        suspects |= offsets | (offsets + extras + headroom);
    }
    if ((suspects[0] | suspects[1] | all_extras[0]) >= too_large) return std::nullopt;
    return Sizes{total[0], all_extras[0] + 1};
}

}  // namespace

SegmentList::SegmentList(std::span<const Segment> segments, MemoryRange local, Range remote)
    : many_(segments.size() > 1 ? static_cast<Extent*>(allocate_block(segments.size() * bytes_per_segment))
                                : nullptr,
            {segments.size()}) {
    Extent* const extents = many_ ? many_.get() : &one_extent_;
    Range* const ranges = many_ ? ranges_in(extents, segments.size()) : &one_range_;
    if (const auto sizes = many_ ? list_in_pairs(segments, local, remote, extents, ranges) : std::nullopt) {
        count_ = segments.size();
        size_ = sizes->total;
        if (size_ / count_ == sizes->bound) common_size_ = sizes->bound;
    } else {
        for (const auto [local_offset, remote_offset, length] : segments) {
            if (!fits(local_offset, length, local.size) || !fits(remote_offset, length, remote.size)) return;
            if (length == 0) continue;
            extents[count_] = {local.start + local_offset, remote.offset + remote_offset, length};
            ranges[count_++] = {local_offset, length};
            size_ += length;
        }
    }
    within_bounds_ = true;
}

Extent SegmentList::next(Position& position, std::size_t limit, const PageTable* pages) const noexcept {
    const Extent& whole = extents()[position.index];
    Extent run{whole.local + position.within, whole.remote + position.within,
               std::min(whole.size - position.within, limit)};
    if (pages != nullptr) {
        const Range page = pages->locate(run.remote, position.page_hint);
        run = {run.local, page.offset, std::min(run.size, page.size)};
    }
    position.within += run.size;
    if (position.within == whole.size) position = {position.index + 1, 0, position.page_hint};
    return run;
}

std::span<const Extent> SegmentList::take(Position& position, std::size_t& room, const PageTable* pages,
                                          std::span<Extent> spare) const noexcept {
    const std::span listed(extents() + position.index, std::min(spare.size(), count_ - position.index));
    if (pages == nullptr && position.within == 0 && listed.front().size <= room / listed.size()) {
        const std::size_t size = common_size_ != 0 ? common_size_ * listed.size() : size_of(listed);
        if (size <= room) {
            room -= size;
            position.index += listed.size();
            return listed;
        }
    }
    std::size_t count = 0;
    for (; count < spare.size() && room > 0 && !is_end(position); ++count) {
        spare[count] = next(position, room, pages);
        room -= spare[count].size;
    }
    return spare.first(count);
}

}  // namespace belay::detail
