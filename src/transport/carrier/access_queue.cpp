#include "transport/carrier/access_queue.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

bool overlap(const CarrierAccess& one, const CarrierAccess& other) noexcept {
    const std::uint64_t one_start = one.target->address + one.extent.remote;
    const std::uint64_t other_start = other.target->address + other.extent.remote;
    return std::max(one_start, other_start) <
           std::min(one_start + one.extent.size, other_start + other.extent.size);
}

}  // namespace

void AccessQueue::add(const NativeRequest& request) noexcept {
    const std::uint64_t start = added_;
    for (const Extent& extent : request.extents) {
        if (is_atomic(request.verb))
            carrier_.staging().words(added_ % entries_.size()) = {0, request.operand, request.desired};
        const auto* target = static_cast<const RemoteWindow*>(request.target);
        entry(added_++) = {
            {request.verb, target, request.local, extent, &extent == &request.extents.back()}, start, false};
        bytes_ += extent.size;
    }
}

void AccessQueue::flush() noexcept {
    stuck_ = false;
    for (; started_ < added_ && !could_overtake(entry(started_)); ++started_) {
        stuck_ = !carrier_.start(started_ % entries_.size(), entry(started_).access);
        if (stuck_) return;
    }
}

bool AccessQueue::could_overtake(const Entry& next) noexcept {
    if (next.access.verb == Verb::read) return false;
    for (std::uint64_t number = retired_; number < next.request_start; ++number) {
        const CarrierAccess& earlier = entry(number).access;
        const bool ordered =
            carrier_.traits().orders_writes && earlier.verb == Verb::write && next.access.verb == Verb::write;
        if (earlier.verb != Verb::read && !ordered && overlap(earlier, next.access)) return true;
    }
    return false;
}

std::optional<std::uint64_t> AccessQueue::take_finished() noexcept {
    std::size_t bytes = 0;
    for (std::uint64_t number = retired_; number < started_ && entry(number).done; ++number) {
        const CarrierAccess& access = entry(number).access;
        bytes += access.extent.size;
        if (!access.ends_request) continue;
        retired_ = number + 1;
        bytes_ -= bytes;
        return is_atomic(access.verb) ? carrier_.staging().words(number % entries_.size()).previous : 0;
    }
    return std::nullopt;
}

}  // namespace belay::detail
