#pragma once

#include <cstdint>

namespace belay::cli {

/// How often any thread of this process has called `operator new`, from the library too.
std::uint64_t heap_allocations() noexcept;

}  // namespace belay::cli
