// Copies between the GPU memory of two processes. The lender's GPU makes them all, since a copy that a frozen
// or dying borrower had queued could not be waited for. So it is the borrower that shares its allocations.
//
// The borrower posts requests in a ring that the lender has made, and reuses each slot once it has the
// outcome.
#pragma once

#include "base/mapping.hpp"
#include "transport/rail.hpp"
#include "transport/shm/channel.hpp"

namespace belay::detail::shm {

/// What a PackedKey holds for a lease of GPU memory.
struct GpuKey {
    static constexpr std::uint64_t no_gate = ~std::uint64_t{0};

    std::uint64_t gate = no_gate;  ///< This tells it from a key to host memory.
    std::uint64_t ticket;
    std::uint64_t gpu;  ///< The lender's index for it. Each of its GPUs maps the borrower's memory anew.
    std::uint64_t address;
};

struct GpuRequest {
    enum Kind : std::uint32_t {
        write,
        read,
        map,    ///< The first extent is an allocation of the borrower's. A file follows as a Notice.
        unmap,  ///< The first extent starts where one did.
    };
    /// Only the lender moves it on from `posted` and `taken`, except that the borrower may withdraw the
    /// former.
    enum State : std::uint32_t { withdrawn, posted, taken, succeeded, revoked, failed };

    struct Head {
        Kind kind;
        std::uint32_t extent_count = 1;
        std::uint64_t ticket = 0;
        std::uint32_t gpu = 0;
        std::uint32_t continues = 0;
        std::uint32_t borrowers_gpu = 0;
        std::uint32_t has_file = 0;
        decltype(SharedAllocation::handle) handle{};
    };

    alignas(cache_line) std::atomic<State> state;
    Head head;
    std::array<Extent, max_extents> extents;  ///< `local` is an address in the borrower.
};

static_assert(sizeof(GpuRequest) == 6272 && offsetof(GpuRequest, head) == 8 &&
                  offsetof(GpuRequest, extents) == 104,
              "docs/wire.md has this layout");

/// Lets the other process wake a poller that has gone to sleep. This is Dekker's protocol: either the sleeper
/// sees the work after arm(), or its peer sees the sleeper in wake().
struct Sleeper {
    void arm() noexcept {
        asleep.store(1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
    void wake(const Channel& channel) noexcept {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (asleep.load(std::memory_order_relaxed) != 0 && asleep.exchange(0) != 0)
            channel.send({Notice::doorbell});
    }

    alignas(cache_line) std::atomic<std::uint32_t> asleep;
};

struct GpuRing {
    static constexpr std::size_t size = 64;

    /// Returns null if `memory` is too small to be one.
    static GpuRing* in(const Mapping& memory) noexcept {
        return memory.bytes().size() >= sizeof(GpuRing) ? reinterpret_cast<GpuRing*>(memory.bytes().data())
                                                        : nullptr;
    }
    GpuRequest& operator[](std::uint64_t position) noexcept { return requests[position % size]; }

    Sleeper lender, borrower;
    std::array<GpuRequest, size> requests;
};

}  // namespace belay::detail::shm
