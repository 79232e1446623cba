#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/list.hpp>
#include <belay/detail/recycler.hpp>

#include <memory>
#include <span>

namespace belay::detail {

/// The memory that one operation or lease covers.
class Footprint : public ListNode<Footprint> {
public:
    /// `parts` count from `base`. They may overlap, and must last while the footprint is in a set.
    void cover(VirtualAddress base, std::span<const Range> parts) noexcept {
        base_ = base;
        parts_ = parts;
    }
    VirtualAddress base() const noexcept { return base_; }
    std::span<const Range> parts() const noexcept { return parts_; }

private:
    friend class FootprintSet;

    bool scan(MemoryRange range) const noexcept;

    VirtualAddress base_{};
    std::span<const Range> parts_;
    unsigned searches_survived_ = 0;
};

/// Finds a footprint by address. Adding and removing one take a bounded time however many parts it has, as
/// cancelling must. Searching pays instead: it scans a footprint at first, and indexes one that it meets
/// often.
class FootprintSet {
public:
    FootprintSet() noexcept;
    ~FootprintSet();

    bool empty() const noexcept { return scanned_.empty() && !index_; }
    void add(Footprint& footprint) noexcept {
        footprint.searches_survived_ = 0;
        scanned_.push_front(footprint);
    }
    void remove(Footprint& footprint) noexcept {
        footprint.linked() ? footprint.unlink() : remove_indexed(footprint);
    }

    /// Returns a footprint that overlaps `range`, preferring a new one, or null.
    Footprint* find(MemoryRange range) noexcept;

private:
    class Index;

    void remove_indexed(Footprint& footprint) noexcept;

    List<Footprint> scanned_;
    std::unique_ptr<Index> index_;  // It is null while it would be empty.
};

}  // namespace belay::detail
