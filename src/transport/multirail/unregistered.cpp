#include "transport/multirail/unregistered.hpp"

namespace belay::detail::multirail {

namespace {

constexpr Duration time_until_next_try = std::chrono::seconds(10);
constexpr std::size_t most_entries = 4 * max_rails;

}  // namespace

bool Unregistered::add(const Member& member, Region* region, Why why) {
    if ((rails_for(region) & member.bit()) != 0) return false;
    if (entries_.size() == most_entries) entries_.pop_front();
    entries_.push_back({member.index, region, why, members_.loop.now() + time_until_next_try});
    return true;
}

RailMask Unregistered::look_up(Region* region) {
    const TimePoint now = members_.loop.now();
    RailMask rails = 0;
    std::erase_if(entries_, [&](const Entry& entry) {
        const Member& member = members_[entry.rail];
        if (now >= entry.until || !member.is_up()) return true;
        if (entry.region != region) return false;
        if (entry.why == Why::slow && !member.rail->slow_registration(*region)) return true;
        rails |= member.bit();
        return false;
    });
    return rails;
}

}  // namespace belay::detail::multirail
