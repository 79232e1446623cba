#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/internals.hpp>
#include <belay/detail/list.hpp>

#include "base/rare.hpp"
#include "base/spin_lock.hpp"
#include "memory/footprint.hpp"
#include "memory/region.hpp"

#include <atomic>
#include <mutex>
#include <vector>

namespace belay::detail {

/// One allocation or adoption, shared by all of its Buffers, and the claims on it. Thread-safe.
class Storage : public BufferState {
public:
    Region& region() const noexcept { return region_; }

    bool has_abandoned_work() const noexcept { return has_abandoned_work_.load(std::memory_order_acquire); }
    /// Whether abandoned work forbids this access.
    bool refuses(MemoryRange range, bool writes) noexcept {
        return has_abandoned_work() && conflicts(range, writes);
    }

protected:
    Storage(Region& region, bool has_owner) noexcept : BufferState(*this, has_owner), region_(region) {}
    ~Storage() = default;

private:
    friend class Claim;
    friend class ClaimWatch;

    [[gnu::noinline]] bool conflicts(MemoryRange range, bool writes) noexcept {
        const std::lock_guard lock(mutex_);
        return abandoned_writers_.find(range) != nullptr ||
               (writes && abandoned_readers_.find(range) != nullptr);
    }

    Region& region_;
    std::atomic<bool> has_abandoned_work_{false};
    SpinLock mutex_;
    FootprintSet claims_;
    FootprintSet abandoned_readers_;
    FootprintSet abandoned_writers_;
};

// These skip the checks of busy ranges, which the library makes itself. `buffer` must not be empty.

inline Storage& storage_of(const Buffer& buffer) noexcept { return Internals::state(buffer)->storage(); }
inline Region& region_of(const Buffer& buffer) noexcept { return storage_of(buffer).region(); }
inline MemoryRange range_of(const Buffer& buffer) noexcept { return Internals::bytes(buffer); }
inline bool is_on_gpu(const Buffer& buffer) noexcept { return region_of(buffer).gpu() != nullptr; }
/// Throws `unsupported` for device memory.
inline Bytes host_bytes(const Buffer& buffer) { return region_of(buffer).host_bytes(range_of(buffer)); }

/// Whether the processor can touch the first `reach` bytes, which it cannot if their file has shrunk.
inline bool is_backed(const Buffer& buffer, std::size_t reach) noexcept {
    return region_of(buffer).backs(range_of(buffer).part(0, reach));
}
inline bool is_backed(const Buffer& buffer) noexcept { return is_backed(buffer, buffer.size()); }
/// The error for a Buffer that is not backed.
BELAY_RARE const Error& truncated_file() noexcept;

Buffer adopt_memory(MemoryRange memory, Gpu* gpu, bool writable, std::shared_ptr<const void> owner);

class GpuEvent;
/// Returns the same memory, which is not to be touched until `event` has passed.
Buffer with_event(const Buffer& buffer, std::shared_ptr<const GpuEvent> event);
/// Appends the events that `buffer` has got in that way.
void collect_events(const Buffer& buffer, std::vector<std::shared_ptr<const GpuEvent>>& events);

/// Returns why `buffer` may not be read or written, as a whole or in `parts`, or null if it may.
const Error* refusal(const Buffer& buffer, bool writes) noexcept;
const Error* refusal(const Buffer& buffer, bool writes, std::span<const Range> parts) noexcept;
/// As refusal(), for work that the processor has to do.
const Error* host_refusal(const Buffer& buffer, bool writes) noexcept;

}  // namespace belay::detail
