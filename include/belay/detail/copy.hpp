#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

namespace belay::detail {

/// Copies as memcpy does, but inline for small sizes. Either pointer may be null if `size` is 0.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from,
                                              std::size_t size) noexcept {
    const auto copy_both_ends = [=](std::size_t width) {
        std::memcpy(to, from, width);
        std::memcpy(to + size - width, from + size - width, width);
    };
    if (size >= 8 && size <= 16) {
        copy_both_ends(8);
    } else if (size > 16 && size <= 32) {
        copy_both_ends(16);
    } else if (size >= 4 && size < 8) {
        copy_both_ends(4);
    } else if (size != 0) {
        std::memcpy(to, from, size);
    }
}

template <class T>
T load_unaligned(const std::byte* source) noexcept {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), source, sizeof(T));
    return std::bit_cast<T>(bytes);
}

}  // namespace belay::detail
