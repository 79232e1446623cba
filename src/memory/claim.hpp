#pragma once

#include <belay/promise.hpp>

#include "base/rare.hpp"
#include "memory/storage.hpp"

#include <span>

namespace belay::detail {

class ClaimWatch;
class Loop;

/// An operation's or a lease's hold on memory: it keeps the memory alive, delays Worker::settled(), and
/// makes its ranges busy from when it is abandoned until it is released.
class Claim : public ListNode<Claim> {
public:
    Claim() noexcept = default;
    ~Claim() {
        if (buffer_) drop();
    }

    void hold(Buffer buffer, bool writes);
    void hold(Buffer buffer, bool writes, Range part);
    /// `parts` are relative to `buffer`, and must last until the release.
    void hold(Buffer buffer, bool writes, std::span<const Range> parts);
    /// Does nothing if it is abandoned already, or holds nothing.
    void abandon();
    /// Returns the memory, for the caller to drop where an owner's destructor may run.
    [[nodiscard]] Buffer release() noexcept;

    const Buffer& buffer() const noexcept { return buffer_; }
    std::span<const Range> parts() const noexcept { return parts_; }
    /// The size of the parts while abandoned, and otherwise zero.
    std::size_t bytes_held() const noexcept;

private:
    friend class ClaimWatch;

    BELAY_RARE void drop() noexcept;
    BELAY_RARE void release_observed(std::unique_lock<SpinLock> lock) noexcept;
    void count_as_busy(int change);
    bool overlaps(ConstBytes range) const noexcept;

    Buffer buffer_;
    Range only_part_{};
    std::span<const Range> parts_;
    List<ClaimWatch> watches_;
    bool writes_ = false;
    bool abandoned_ = false;
};

/// Succeeds once no claim, of any thread, covers `buffer`.
Operation<void> when_settled(Loop& loop, Buffer buffer);

}  // namespace belay::detail
