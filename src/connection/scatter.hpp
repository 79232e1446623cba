#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/recycler.hpp>

#include "transport/link.hpp"

#include <algorithm>
#include <span>

namespace belay::detail {

/// Makes scattered runs of memory look like one contiguous region.
class PageTable {
public:
    /// A run that continues the last one is merged with it.
    void append(Range run) {
        if (run.size == 0) return;
        if (!runs_.empty() && runs_.back().offset + runs_.back().size == run.offset) {
            runs_.back().size += run.size;
            ends_.back() += run.size;
        } else if (runs_.empty() && (only_.size == 0 || only_.offset + only_.size == run.offset)) {
            only_ = {run.offset - only_.size, only_.size + run.size};
        } else {
            if (runs_.empty()) push(only_, only_.size);
            push(run, size() + run.size);
        }
    }

    std::size_t size() const noexcept { return ends_.empty() ? only_.size : ends_.back(); }
    /// They last until the table is moved.
    std::span<const Range> runs() const noexcept {
        return runs_.empty() ? std::span(&only_, only_.size != 0 ? 1 : 0) : std::span(runs_);
    }

    /// Returns the rest of the run at `offset`, which is below size(). `hint` speeds up a walk in order.
    Range locate(std::size_t offset, std::size_t& hint) const noexcept {
        if (runs_.empty()) return {only_.offset + offset, only_.size - offset};
        if (hint + 1 < ends_.size() && offset >= ends_[hint]) ++hint;
        if (offset >= ends_[hint] || offset < ends_[hint] - runs_[hint].size)
            hint = static_cast<std::size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin());
        const std::size_t left = ends_[hint] - offset;
        return {runs_[hint].offset + runs_[hint].size - left, left};
    }

private:
    void push(Range run, std::size_t end) {
        ends_.push_back(end);
        runs_.push_back(run);
    }

    Range only_{};  // The usual single run needs no vectors.
    RecycledVector<Range> runs_;
    RecycledVector<std::size_t> ends_;
};

/// A position in a list of ranges, none of them empty, seen through a page table or as they are.
/// It refers to both, and is cheap to copy.
class Scatter {
public:
    Scatter() noexcept = default;
    explicit Scatter(std::span<const Range> ranges, const PageTable* pages = nullptr) noexcept
        : ranges_(ranges), pages_(pages) {}

    bool done() const noexcept { return ranges_.empty(); }
    void see_through(const PageTable* pages) noexcept { pages_ = pages; }

    /// Moves past the next contiguous run, of at most `limit` bytes, and returns it.
    Range next(std::size_t limit) noexcept {
        const Range& range = ranges_.front();
        Range run{range.offset + within_, std::min(range.size - within_, limit)};
        if (pages_ != nullptr) {
            const Range page = pages_->locate(run.offset, hint_);
            run = {page.offset, std::min(run.size, page.size)};
        }
        within_ += run.size;
        if (within_ == range.size) {
            ranges_ = ranges_.subspan(1);
            within_ = 0;
        }
        return run;
    }

    void skip(std::size_t size) noexcept {
        while (size > 0) size -= next(size).size;
    }

    /// Returns the end of the highest run among the next `limit` bytes.
    std::size_t reach(std::size_t limit) const noexcept {
        std::size_t end = 0;
        for (Scatter rest = *this; limit > 0 && !rest.done();) {
            const Range run = rest.next(limit);
            end = std::max(end, run.offset + run.size);
            limit -= run.size;
        }
        return end;
    }

    /// Moves past as much of `limit` bytes as `pieces` can describe, and returns the pieces that do.
    std::span<Piece> take(std::byte* base, std::size_t limit, std::span<Piece> pieces) noexcept {
        std::size_t count = 0;
        for (; count < pieces.size() && limit > 0 && !done(); ++count) {
            const Range run = next(limit);
            pieces[count] = {base + run.offset, run.size};
            limit -= run.size;
        }
        return pieces.first(count);
    }

private:
    std::span<const Range> ranges_;
    const PageTable* pages_ = nullptr;
    std::size_t within_ = 0;
    std::size_t hint_ = 0;
};

class StagedMemory;

/// Where the payload of an incoming frame goes. If nowhere, it is discarded.
struct Placement {
    explicit operator bool() const noexcept { return base != nullptr || staged != nullptr; }

    std::byte* base = nullptr;
    Scatter* cursor = nullptr;
    StagedMemory* staged = nullptr;  ///< It takes the place of `base` if any of the memory is on a GPU.
};

}  // namespace belay::detail
