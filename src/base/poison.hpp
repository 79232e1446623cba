#pragma once

#include <cstddef>

#if defined(__SANITIZE_ADDRESS__)
#define BELAY_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BELAY_ADDRESS_SANITIZER 1
#endif
#endif

#ifdef BELAY_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif

namespace belay::detail {

/// Under AddressSanitizer, makes memory that the library keeps for reuse count as freed.
inline void poison([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t size) noexcept {
#ifdef BELAY_ADDRESS_SANITIZER
    __asan_poison_memory_region(memory, size);
#endif
}

inline void unpoison([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t size) noexcept {
#ifdef BELAY_ADDRESS_SANITIZER
    __asan_unpoison_memory_region(memory, size);
#endif
}

}  // namespace belay::detail
