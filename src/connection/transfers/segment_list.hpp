#pragma once

#include <belay/connection.hpp>

#include "connection/scatter.hpp"

#include <memory>

namespace belay::detail {

/// A transfer's own copy of its segments, without those that are empty. One pass checks their bounds and
/// lists them twice: as the extents that a rail takes, and as the local ranges that a claim covers.
class SegmentList {
public:
    /// How far the sending has come.
    struct Position {
        std::size_t index = 0, within = 0;
        std::size_t page_hint = 0;
    };

    SegmentList() noexcept = default;
    /// The segments count from the start of `local` and of `remote`, which is a part of the lease.
    SegmentList(std::span<const Segment> segments, MemoryRange local, Range remote);

    /// If not, the list is of no use.
    bool within_bounds() const noexcept { return within_bounds_; }
    /// The bytes of all the segments.
    std::size_t size() const noexcept { return size_; }
    /// They last until the list is moved.
    std::span<const Range> local_ranges() const noexcept {
        return {many_ ? ranges_in(many_.get(), many_.get_deleter().capacity) : &one_range_, count_};
    }
    Scatter local_from(Position position) const noexcept {
        Scatter rest(local_ranges().subspan(position.index));
        rest.skip(position.within);
        return rest;
    }

    bool is_end(Position position) const noexcept { return position.index == count_; }
    /// Moves past the next contiguous run, of at most `limit` bytes, and returns it. `pages` may be null.
    Extent next(Position& position, std::size_t limit, const PageTable* pages = nullptr) const noexcept;
    /// Moves past as many extents as `spare` could hold, and as `room` has bytes for, which it then has fewer
    /// of. They are returned from the list itself where that is possible, and otherwise in `spare`.
    std::span<const Extent> take(Position& position, std::size_t& room, const PageTable* pages,
                                 std::span<Extent> spare) const noexcept;

private:
    static constexpr std::size_t bytes_per_segment = sizeof(Extent) + sizeof(Range);
    struct Deleter {
        void operator()(Extent* block) const noexcept { free_block(block, capacity * bytes_per_segment); }
        std::size_t capacity;
    };

    static Range* ranges_in(Extent* block, std::size_t capacity) noexcept {
        return reinterpret_cast<Range*>(block + capacity);
    }
    const Extent* extents() const noexcept { return many_ ? many_.get() : &one_extent_; }

    std::unique_ptr<Extent, Deleter> many_;  // The usual single segment needs no block.
    Extent one_extent_{};
    Range one_range_{};
    std::size_t count_ = 0, size_ = 0;
    std::size_t common_size_ = 0;  // It is zero unless there are many segments, all of one size.
    bool within_bounds_ = false;
};

}  // namespace belay::detail
