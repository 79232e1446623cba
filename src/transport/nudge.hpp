// A device repeats a lost packet as soon as a later one reaches the peer. If none does, it waits for its ack
// timeout, which has to be long so that seven retries outlast an outage. That would be too late for a recall,
// or for a write that a recall overtakes. So links on devices follow a burst with a nudge: an empty packet.
#pragma once

#include <belay/options.hpp>

#include <algorithm>

namespace belay::detail {

inline Duration nudge_interval(const Options& options) noexcept {
    using namespace std::chrono_literals;
    return std::clamp<Duration>(options.revoke_grace / 10, 5ms, 100ms);
}

}  // namespace belay::detail
