#pragma once

#include <belay/detail/copy.hpp>

#include <cstddef>
#include <span>
#include <type_traits>

namespace belay::detail {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

/// T must have no padding, since sending that would leak whatever was on the stack.
template <class T>
    requires std::has_unique_object_representations_v<T>
ConstBytes bytes_of(const T& value) noexcept {
    return std::as_bytes(std::span(&value, 1));
}

/// Returns where the copy ends. Use it for payloads: g++ 12 makes std::ranges::copy of constant bytes a loop
/// that moves one at a time.
inline std::byte* copy_into(std::byte* to, ConstBytes from) noexcept {
    if (!from.empty()) std::memmove(to, from.data(), from.size());
    return to + from.size();
}

/// Whether [offset, offset + size) lies within `limit`, without overflow.
constexpr bool fits(std::size_t offset, std::size_t size, std::size_t limit) noexcept {
    return offset <= limit && size <= limit - offset;
}

constexpr std::size_t round_up(std::size_t value, std::size_t power_of_two) noexcept {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

constexpr std::size_t kibibyte = std::size_t{1} << 10;
constexpr std::size_t mebibyte = std::size_t{1} << 20;
constexpr std::size_t cache_line = 64;

}  // namespace belay::detail
