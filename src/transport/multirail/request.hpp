#pragma once

#include "transport/multirail/borrowed_keys.hpp"

namespace belay::detail::multirail {

struct OnMember;

/// A bond's own copy of a request, from which it can be posted again.
class Request final : public Recycled, public ListNode<Request>, public ListNode<OnMember> {
public:
    /// Requests of the same `operation` need not follow one another.
    Request(const RailRequest& request, Cookie cookie, std::uint64_t operation, bool large);
    Request(const RailCopy& copy, Cookie cookie, std::uint64_t operation) noexcept;

    /// Returns it as `member` takes it.
    RailRequest for_rail(const Member& member) const noexcept;
    /// Whether both change some of the same bytes, so that this must not overtake `earlier`.
    bool must_follow(Request& earlier) noexcept;

    const Verb verb;
    const BorrowedKey& key;
    Region* const region;
    Completion* const cookie;
    const bool large;  ///< It is a part of an operation that is worth spreading.
    std::size_t size = 0;
    MemoryRange hull;  ///< From its first byte at the owner to its last.

    Member* member = nullptr;  ///< It is null while the request waits to be repeated.
    Completion completion;     ///< The member's rail fills this in.
    bool confirmed = false;

private:
    void sort() noexcept;

    Extent only_extent_{};
    RecycledVector<Extent> many_extents_;
    std::span<Extent> extents_;
    std::uint64_t operand_ = 0, desired_ = 0;
    std::uint64_t operation_;
    bool sorted_ = false;
};

/// Returns the smallest range that covers both. An empty one counts for nothing.
MemoryRange hull_of(MemoryRange one, MemoryRange other) noexcept;

}  // namespace belay::detail::multirail
