#pragma once

#include "base/bytes.hpp"

#include <functional>

namespace belay::detail {

/// Registering more than this may take a millisecond, which the loop must not wait for.
constexpr std::size_t longest_quick_registration = 8 * mebibyte;

/// A device's work on some memory that takes too long for the loop's thread. Whoever runs it elsewhere must
/// hold the memory meanwhile.
struct SlowStep {
    explicit operator bool() const noexcept { return static_cast<bool>(run); }

    std::function<void()> run{};
    /// Steps for one region that have the same goal need to run only once. Null is like no other.
    const void* goal = nullptr;
};

}  // namespace belay::detail
