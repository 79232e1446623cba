#include "memory/claim.hpp"

#include "memory/custody.hpp"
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
            if (claim.overlaps(memory_of(buffer))) claim.watches_.push_back(*this);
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
    const Range whole{0, buffer.size()};
    hold(std::move(buffer), writes, whole);
}

void Claim::hold(Buffer buffer, bool writes, Range part) {
    only_part_ = part;
    hold(std::move(buffer), writes, std::span(&only_part_, 1));
}

void Claim::hold(Buffer buffer, bool writes, std::span<const Range> parts) {
    buffer_ = std::move(buffer);
    writes_ = writes;
    parts_ = parts;
    announce_hold(this, memory_of(buffer_).data(), parts, writes);
    Storage& storage = storage_of(buffer_);
    const std::lock_guard lock(storage.mutex_);
    storage.claims_.push_back(*this);
}

void Claim::abandon() {
    if (!buffer_ || std::exchange(abandoned_, true)) return;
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

void Claim::drop() noexcept { static_cast<void>(release()); }

std::size_t Claim::bytes_held() const noexcept {
    std::size_t total = 0;
    if (!abandoned_) return total;
    for (const Range& part : parts_) total += part.size;
    return total;
}

void Claim::count_as_busy(int change) {
    Storage& storage = storage_of(buffer_);
    for (const Range& part : parts_) {
        storage.abandoned_.count(memory_of(buffer_).subspan(part.offset, part.size), writes_, change);
    }
    storage.has_abandoned_work_.store(!storage.abandoned_.empty(), std::memory_order_release);
}

bool Claim::overlaps(ConstBytes range) const noexcept {
    const std::byte* base = memory_of(buffer_).data();
    return std::ranges::any_of(parts_, [&](const Range& part) {
        const std::byte* start = base + part.offset;
        return std::max(start, range.data()) < std::min(start + part.size, range.data() + range.size());
    });
}

namespace {

Task<> settle(Loop& loop, Buffer buffer) {
    while (true) {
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
