#pragma once

#include "base/bytes.hpp"

#include <cstdint>
#include <utility>

namespace belay::detail {

template <std::size_t Size>
[[gnu::always_inline]] inline void prefetch_bytes(const void* start) noexcept {
#pragma GCC unroll 16
    for (std::size_t at = 0; at < Size + cache_line - 1; at += cache_line)
        __builtin_prefetch(static_cast<const std::byte*>(start) + at);
}

/// Fetches the objects that a pass is about to visit, when there are too many for the cache. Those that were
/// made in a burst lie side by side, so their addresses can be guessed. A wrong guess does no harm.
template <std::size_t Size>
class ReadAhead {
public:
    /// Call it for each object, or for the same member of each.
    void fetch_beyond(const void* object) noexcept {
        const auto address = reinterpret_cast<std::uintptr_t>(object);
        const std::uintptr_t stride = address - std::exchange(last_, address);
        if (stride == 0 || stride + longest_stride > 2 * longest_stride) return;
        prefetch_bytes<Size>(reinterpret_cast<const void*>(address + (distance * stride)));
    }

private:
    static constexpr std::size_t distance = 6;
    static constexpr std::size_t longest_stride = 4 * kibibyte;

    std::uintptr_t last_ = 0;
};

}  // namespace belay::detail
