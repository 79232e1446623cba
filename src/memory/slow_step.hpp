#pragma once

#include "memory/region.hpp"

#include <functional>

namespace belay::detail {

/// Whether registering `size` bytes of `region` may take a millisecond, which the loop must not wait for.
inline bool is_slow_to_register(const Region& region, std::size_t size) noexcept {
    return size > 8 * mebibyte || region.gpu() != nullptr;
}

/// A device's work on some memory that takes too long for the loop's thread. Whoever runs it elsewhere must
/// hold the memory meanwhile.
struct SlowStep {
    explicit operator bool() const noexcept { return static_cast<bool>(run); }

    std::function<void()> run{};
    /// Steps for one region that have the same goal need to run only once. Null is like no other.
    const void* goal = nullptr;
};

}  // namespace belay::detail
