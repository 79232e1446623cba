#include "memory/claim.hpp"

#include "memory/lazy_claim.hpp"
#include "runtime/backoff.hpp"
#include "runtime/loop.hpp"

namespace belay::detail {

/// Sets a promise when one claim that covers a buffer is released.
class ClaimWatch : public ListNode<ClaimWatch> {
public:
    enum class Among { all, abandoned };

    ClaimWatch(const Buffer& buffer, Among among, Promise<void> released)
        : released(std::move(released)), storage_(storage_of(buffer)) {
        const std::lock_guard lock(storage_.mutex_);
        // The newest claim is likely to be the last to go.
        if (Claim* claim = find(range_of(buffer), among)) claim->watches_.push_back(*this);
        found_claim_ = linked();
    }
    ~ClaimWatch() {
        const std::lock_guard lock(storage_.mutex_);
        unlink();
    }

    bool found_claim() const noexcept { return found_claim_; }

    Promise<void> released;

private:
    Claim* find(MemoryRange range, Among among) noexcept {
        if (among == Among::all) return static_cast<Claim*>(storage_.claims_.find(range));
        for (FootprintSet* set : {&storage_.abandoned_writers_, &storage_.abandoned_readers_}) {
            if (Footprint* busy = set->find(range)) return &static_cast<Claim::Busy*>(busy)->claim;
        }
        return nullptr;
    }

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
    cover(range_of(buffer_).start, parts);
    announce_hold(this, base(), parts, writes);
    Storage& storage = storage_of(buffer_);
    const std::lock_guard lock(storage.mutex_);
    storage.claims_.add(*this);
}

void Claim::abandon() noexcept {
    if (!buffer_ || std::exchange(abandoned_, true)) return;
    busy_.cover(base(), parts());
    Storage& storage = storage_of(buffer_);
    const std::lock_guard lock(storage.mutex_);
    busy_set().add(busy_);
    storage.has_abandoned_work_.store(true, std::memory_order_release);
}

Buffer Claim::release() noexcept {
    if (!buffer_) return {};
    announce_release(this);
    Storage& storage = storage_of(buffer_);
    std::unique_lock lock(storage.mutex_);
    storage.claims_.remove(*this);
    if (abandoned_ || !watches_.empty()) release_observed(std::move(lock));
    return std::move(buffer_);
}

void Claim::release_observed(std::unique_lock<SpinLock> lock) noexcept {
    if (std::exchange(abandoned_, false)) {
        Storage& storage = storage_of(buffer_);
        busy_set().remove(busy_);
        storage.has_abandoned_work_.store(
            !storage.abandoned_readers_.empty() || !storage.abandoned_writers_.empty(),
            std::memory_order_release);
    }
    RecycledVector<Promise<void>> waiting;
    while (!watches_.empty()) waiting.push_back(watches_.pop_front().released);
    lock.unlock();
    for (Promise<void>& promise : waiting) promise.set();
}

std::size_t Claim::bytes_held() const noexcept {
    std::size_t total = 0;
    if (!abandoned_) return total;
    for (const Range& part : parts()) total += part.size;
    return total;
}

FootprintSet& Claim::busy_set() const noexcept {
    Storage& storage = storage_of(buffer_);
    return writes_ ? storage.abandoned_writers_ : storage.abandoned_readers_;
}

namespace {

Task<> settle(Loop& loop, Buffer buffer, ClaimWatch::Among among) {
    for (Backoff backoff;;) {
        // Another worker does not say when it releases a lazy claim. One that is abandoned is no longer lazy.
        while (among == ClaimWatch::Among::all && !LazyClaims::build_all(loop, range_of(buffer)))
            co_await loop.sleep(backoff.next());
        Promise<void> released = loop.promise<void>();
        const ClaimWatch watch(buffer, among, released);
        if (!watch.found_claim()) co_return;
        co_await released.operation();
    }
}

}  // namespace

Operation<void> when_settled(Loop& loop, Buffer buffer) {
    return loop.spawn(settle(loop, std::move(buffer), ClaimWatch::Among::all));
}

Operation<void> when_not_busy(Loop& loop, Buffer buffer) {
    return loop.spawn(settle(loop, std::move(buffer), ClaimWatch::Among::abandoned));
}

}  // namespace belay::detail
