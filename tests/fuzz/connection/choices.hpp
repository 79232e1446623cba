// How a byte of a script becomes an argument.
#pragma once

#include <belay/buffer.hpp>
#include <belay/lease.hpp>

#include <algorithm>
#include <array>
#include <vector>

namespace belay::fuzz {

/// Mostly small, sometimes around the limits, and at the top absurd.
inline std::size_t size_from(std::uint8_t choice) {
    constexpr std::array<std::size_t, 4> absurd{1U << 30, 1ULL << 40, SIZE_MAX / 2 + 1, SIZE_MAX};
    if (choice >= 252) return absurd.at(choice - 252U);
    return choice < 128 ? choice : (choice - 127U) * 128;
}

inline LeaseOptions lease_options_from(std::uint8_t choice) {
    return {.access = static_cast<Access>(choice % 4),
            .lifetime = choice >= 224 ? Duration::zero() : Duration::max(),
            .path = static_cast<Path>(choice / 4 % 3)};
}

/// One to four ranges, out of order, which lie within `limit` unless the choice is 255.
inline std::vector<Range> ranges_from(std::uint8_t choice, std::size_t limit) {
    if (choice == 255) return {{limit, 1}};
    const std::size_t count = 1 + (choice % 4U);
    const std::size_t share = limit / count;
    const std::size_t gap = std::min(share, std::array<std::size_t, 4>{0, 3, 8, 64}.at(choice / 4U % 4));
    const std::size_t size = (share - gap) >> (choice / 16U % 8);
    std::vector<Range> ranges;
    for (std::size_t i = count; i-- > 0;) ranges.push_back({(i * share) + gap, size});
    return ranges;
}

/// Counts back from the newest. Null if there are none.
template <class Item>
Item* pick(std::vector<Item>& items, std::uint8_t choice) {
    return items.empty() ? nullptr : &items[items.size() - 1 - (choice % items.size())];
}

}  // namespace belay::fuzz
