#pragma once

#include "transport/multirail/members.hpp"

#include <deque>

namespace belay::detail::multirail {

/// Remembers for a while which devices are slow to register some local memory, or have failed to, so that its
/// work goes on the other rails meanwhile.
class Unregistered : Immovable {
public:
    enum class Why : std::uint8_t { slow, failed };

    explicit Unregistered(Members& members) noexcept : members_(members) {}

    RailMask rails_for(Region* region) { return entries_.empty() ? 0 : look_up(region); }
    /// Returns false if it knew that already, and so the rail was tried only for want of another.
    bool add(const Member& member, Region* region, Why why);

private:
    struct Entry {
        std::uint32_t rail;
        const Region* region;  // It may have gone, and is only compared.
        Why why;
        TimePoint until;
    };

    RailMask look_up(Region* region);

    Members& members_;
    std::deque<Entry> entries_;
};

}  // namespace belay::detail::multirail
