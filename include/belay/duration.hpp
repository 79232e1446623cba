#pragma once

#include <chrono>

namespace belay {

/// A length of time on the monotonic clock. `Duration::max()` means "never".
using Duration = std::chrono::nanoseconds;

}  // namespace belay
