#pragma once

#include <belay/promise.hpp>

#include "base/rare.hpp"
#include "memory/storage.hpp"

#include <span>

namespace belay::detail {

class ClaimWatch;
class Loop;

/// An operation's or a lease's hold on memory. It keeps the memory alive and delays Worker::settled(). From
/// when it is abandoned until it is released, it also makes its ranges busy.
class Claim : Footprint, public Recycled {
public:
    // NOLINTNEXTLINE(modernize-use-equals-default): containers would then zero it first, which is slow.
    Claim() noexcept {}
    ~Claim() {
        if (buffer_) drop();
    }

    void hold(Buffer buffer, bool writes);
    /// `parts` count from the start of `buffer`, and must last until the release.
    void hold(Buffer buffer, bool writes, std::span<const Range> parts);
    void abandon() noexcept;
    bool abandoned() const noexcept { return abandoned_; }
    /// Returns the memory, for the caller to drop at a point where an owner's destructor may run.
    [[nodiscard]] Buffer release() noexcept;

    const Buffer& buffer() const noexcept { return buffer_; }
    /// The size of the parts while the claim is abandoned, and otherwise zero.
    std::size_t bytes_held() const noexcept;

private:
    friend class ClaimWatch;

    /// The same memory again, as a footprint is in one set at a time.
    struct Busy : Footprint {
        explicit Busy(Claim& claim) noexcept : claim(claim) {}
        Claim& claim;
    };

    BELAY_RARE void drop() noexcept { static_cast<void>(release()); }
    BELAY_RARE void release_observed(std::unique_lock<SpinLock> lock) noexcept;
    FootprintSet& busy_set() const noexcept;

    Buffer buffer_;
    Range whole_{};
    Busy busy_{*this};
    List<ClaimWatch> watches_;
    bool writes_ = false;
    bool abandoned_ = false;
};

/// Succeeds once no claim of any thread covers `buffer`.
Operation<void> when_settled(Loop& loop, Buffer buffer);
/// As when_settled(), for the claims that are abandoned.
Operation<void> when_not_busy(Loop& loop, Buffer buffer);

}  // namespace belay::detail
