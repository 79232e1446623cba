#pragma once

#include <cstddef>
#include <vector>

namespace belay::test {

/// What this process takes from the system.
struct Footprint {
    static Footprint now();

    std::size_t descriptors = 0;
    std::size_t file_mappings = 0;  ///< Shared memory and devices' queues are among them.
    /// Mapped, besides the heap. Zero under a sanitizer, which maps its own.
    std::size_t anonymous_bytes = 0;
    std::size_t heap_bytes = 0;  ///< In live allocations.
    std::size_t pinned_bytes = 0;
};

std::vector<int> open_descriptors();

}  // namespace belay::test
