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
#else
#define ASAN_POISON_MEMORY_REGION(memory, size) (static_cast<void>(memory), static_cast<void>(size))
#define ASAN_UNPOISON_MEMORY_REGION ASAN_POISON_MEMORY_REGION
#endif

namespace belay::detail {

/// Under AddressSanitizer, makes memory that the library keeps for reuse count as freed.
inline void poison(const void* memory, std::size_t size) noexcept { ASAN_POISON_MEMORY_REGION(memory, size); }
inline void unpoison(const void* memory, std::size_t size) noexcept {
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
}

}  // namespace belay::detail
