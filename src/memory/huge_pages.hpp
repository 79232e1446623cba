// Most kernels give shared memory no huge pages when it is touched, but since Linux 6.1 they collapse small
// pages into huge ones on request. That changes no byte, and leaves alone what a device has pinned.
#pragma once

#include "memory/region.hpp"
#include "runtime/loop.hpp"

#include <list>
#include <thread>
#include <vector>

namespace belay::detail {

/// Backs the whole huge pages within `part` of a slab, which is about to be faulted in or pinned anyway. It
/// does nothing to other memory. It is too slow for the loop's thread.
BELAY_API void fault_in_huge_pages(const Region& region, MemoryRange part);

/// Collapses what has been written of slabs, so that no more becomes resident than was. The copying is on a
/// thread that exists only meanwhile.
class Collapser : Immovable {
public:
    explicit Collapser(Loop& loop) noexcept : loop_(loop) {}

    /// Call forget() or stop() before `slab` goes.
    void watch(const Region& slab) noexcept;
    bool is_collapsing() const noexcept { return collapsing_.load(std::memory_order_acquire); }
    /// Call it only while nothing is collapsing.
    void forget(const Region& slab) noexcept;
    /// Waits for the huge page that the kernel is making.
    void stop() noexcept;

private:
    struct Watched {
        /// It becomes due once it has stopped filling.
        void measure() noexcept;
        void collapse(const std::stop_token& stop) noexcept;

        const Region* slab;
        std::vector<std::uint8_t> tries_left;  // For each huge page.
        std::size_t resident = 0;
        bool filling = false;
        bool due = false;
    };

    void look();
    void start_collapsing() noexcept;

    Loop& loop_;
    Timer timer_{[this] { look(); }};
    Duration interval_{};
    std::list<Watched> watched_;
    std::atomic<bool> collapsing_{false};  // If so, the thread has the entries that were due.
    std::jthread thread_;
};

}  // namespace belay::detail
