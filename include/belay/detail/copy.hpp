#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

namespace belay::detail {

constexpr std::size_t few_bytes = 64;

/// Copies at most `few_bytes`. It makes no call, so its caller need not save registers.
[[gnu::always_inline]] inline void copy_few_bytes(std::byte* to, const std::byte* from,
                                                  std::size_t size) noexcept {
    const auto copy_both_ends = [=](std::size_t width) {
        std::memcpy(to, from, width);
        std::memcpy(to + size - width, from + size - width, width);
    };
    if (size >= 8 && size <= 16) {
        copy_both_ends(8);
    } else if (size > 16) {
        size <= 32 ? copy_both_ends(16) : copy_both_ends(32);
    } else if (size >= 2) {
        size >= 4 ? copy_both_ends(4) : copy_both_ends(2);
    } else if (size == 1) {
        *to = *from;
    }
}

/// Copies as memcpy does, but inline for small sizes. Either pointer may be null if `size` is 0.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t size) noexcept {
    if (size <= few_bytes) return copy_few_bytes(to, from, size);
    std::memcpy(to, from, size);
}

template <class T>
T load_unaligned(const std::byte* source) noexcept {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), source, sizeof(T));
    return std::bit_cast<T>(bytes);
}

}  // namespace belay::detail
