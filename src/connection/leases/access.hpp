#pragma once

#include <belay/lease.hpp>

#include "transport/rail.hpp"

#include <algorithm>
#include <array>

namespace belay::detail {

constexpr bool allows(Access access, Verb verb) noexcept {
    if (verb == Verb::read) return access != Access::write;
    if (verb == Verb::write) return access != Access::read;
    return access == Access::all;
}

constexpr bool includes(Access wider, Access access) noexcept {
    return std::ranges::all_of(std::array{Verb::read, Verb::write, Verb::fetch_add},
                               [=](Verb verb) { return allows(wider, verb) || !allows(access, verb); });
}

/// Whether the enumerators in `options` exist. They may come from a cast, or from the peer.
constexpr bool well_formed(const LeaseOptions& options) noexcept {
    return static_cast<unsigned>(options.access) <= static_cast<unsigned>(Access::all) &&
           static_cast<unsigned>(options.path) <= static_cast<unsigned>(Path::native);
}

}  // namespace belay::detail
