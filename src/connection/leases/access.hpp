#pragma once

#include <belay/lease.hpp>

#include "transport/rail.hpp"

namespace belay::detail {

constexpr bool allows(Access access, Verb verb) noexcept {
    if (verb == Verb::read) return access != Access::write;
    if (verb == Verb::write) return access != Access::read;
    return access == Access::all;
}

/// Whether the enumerators in `options` exist. They may come from a cast, or from the peer.
constexpr bool well_formed(const LeaseOptions& options) noexcept {
    return static_cast<unsigned>(options.access) <= static_cast<unsigned>(Access::all) &&
           static_cast<unsigned>(options.path) <= static_cast<unsigned>(Path::native);
}

}  // namespace belay::detail
