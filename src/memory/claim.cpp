#include "memory/claim.hpp"

#include "memory/lazy_claim.hpp"
#include "runtime/backoff.hpp"
#include "runtime/loop.hpp"

#include <algorithm>

namespace belay::detail {

/// Sets a promise when one claim that covers a buffer is released.
class ClaimWatch : public ListNode<ClaimWatch> {
public:
    ClaimWatch(const Buffer& buffer, Promise<void> released)
        : released(std::move(released)), storage_(storage_of(buffer)) {
        const std::lock_guard lock(storage_.mutex_);
        // The newest claim is likely to be the last to go.
        for (Claim& claim : storage_.claims_) {
            if (claim.overlaps(range_of(buffer))) claim.watches_.push_back(*this);
        }
        found_claim_ = linked();
    }
    ~ClaimWatch() {
        const std::lock_guard lock(storage_.mutex_);
        unlink();
    }

    bool found_claim() const noexcept { return found_claim_; }

    Promise<void> released;

private:
    Storage& storage_;
    bool found_claim_ = false;
};

void Claim::hold(Buffer buffer, bool writes) {
    whole_ = {0, buffer.size()};
    hold(std::move(buffer), writes, {&whole_, 1});
}

void Claim::hold(Buffer buffer, bool writes, std::span<const Range> parts) {
    buffer_ = std::move(buffer);
    writes_ = writes;
    parts_ = parts;
    announce_hold(this, range_of(buffer_).start, parts, writes);
    Storage& storage = storage_of(buffer_);
    const std::lock_guard lock(storage.mutex_);
    storage.claims_.push_back(*this);
}

void Claim::abandon() {
    if (std::exchange(abandoned_, true) || !buffer_) return;
    const std::lock_guard lock(storage_of(buffer_).mutex_);
    count_as_busy(1);
}

Buffer Claim::release() noexcept {
    if (!buffer_) return {};
    announce_release(this);
    std::unique_lock lock(storage_of(buffer_).mutex_);
    unlink();
    if (abandoned_ || !watches_.empty()) release_observed(std::move(lock));
    return std::move(buffer_);
}

void Claim::release_observed(std::unique_lock<SpinLock> lock) noexcept {
    if (std::exchange(abandoned_, false)) count_as_busy(-1);
    RecycledVector<Promise<void>> waiting;
    while (!watches_.empty()) waiting.push_back(watches_.pop_front().released);
    lock.unlock();
    for (Promise<void>& promise : waiting) promise.set();
}

std::size_t Claim::bytes_held() const noexcept {
    std::size_t total = 0;
    if (!abandoned_) return total;
    for (const Range& part : parts_) total += part.size;
    return total;
}

void Claim::count_as_busy(int change) {
    Storage& storage = storage_of(buffer_);
    for (const Range& part : parts_)
        storage.abandoned_.count(range_of(buffer_).part(part.offset, part.size), writes_, change);
    storage.has_abandoned_work_.store(!storage.abandoned_.empty(), std::memory_order_release);
}

bool Claim::overlaps(MemoryRange range) const noexcept {
    return std::ranges::any_of(parts_, [&](const Range& part) {
        return range_of(buffer_).part(part.offset, part.size).overlaps(range);
    });
}

namespace {

Task<> settle(Loop& loop, Buffer buffer) {
    for (Backoff backoff;;) {
        // Another worker does not say when it releases a lazy claim.
        while (!LazyClaims::build_all(loop, range_of(buffer))) co_await loop.sleep(backoff.next());
        Promise<void> released = loop.promise<void>();
        const ClaimWatch watch(buffer, released);
        if (!watch.found_claim()) co_return;
        co_await released.operation();
    }
}

}  // namespace

Operation<void> when_settled(Loop& loop, Buffer buffer) {
    return loop.spawn(settle(loop, std::move(buffer)));
}

}  // namespace belay::detail
