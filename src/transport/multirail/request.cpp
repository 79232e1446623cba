#include "transport/multirail/request.hpp"

#include <algorithm>

namespace belay::detail::multirail {

namespace {

MemoryRange at_owner(const RemoteKey& key, const Extent& extent) noexcept {
    return {VirtualAddress{key.address + extent.remote}, extent.size};
}

}  // namespace

MemoryRange hull_of(MemoryRange one, MemoryRange other) noexcept {
    if (one.size == 0 || other.size == 0) return one.size == 0 ? other : one;
    const VirtualAddress start = std::min(one.start, other.start);
    return {start, number_of(std::max(one.end(), other.end())) - number_of(start)};
}

Request::Request(const RailRequest& request, Cookie cookie, std::uint64_t operation, bool large)
    : verb(request.verb),
      key(static_cast<const BorrowedKey&>(*request.key)),
      region(request.region),
      cookie(cookie),
      large(large),
      many_extents_(request.extents.begin(), request.extents.end()),
      extents_(many_extents_),
      operand_(request.operand),
      desired_(request.desired),
      operation_(operation) {
    for (const Extent& extent : extents_) {
        size += extent.size;
        hull = hull_of(hull, at_owner(key, extent));
    }
}

Request::Request(const RailCopy& copy, Cookie cookie, std::uint64_t operation) noexcept
    : verb(copy.verb),
      key(static_cast<const BorrowedKey&>(*copy.key)),
      region(copy.region),
      cookie(cookie),
      large(false),
      size(copy.extent.size),
      hull(at_owner(key, copy.extent)),
      only_extent_(copy.extent),
      extents_(&only_extent_, 1),
      operation_(operation) {}

RailRequest Request::for_rail(const Member& member) const noexcept {
    return {.verb = verb,
            .key = key.part_on(member).key.get(),
            .region = region,
            .extents = extents_,
            .operand = operand_,
            .desired = desired_,
            .confirmed = confirmed};
}

void Request::sort() noexcept {
    if (!std::exchange(sorted_, true)) std::ranges::sort(extents_, {}, &Extent::remote);
}

// Pages that are scattered over one pool have hulls that overlap, so this has to be quick for those too.
bool Request::must_follow(Request& earlier) noexcept {
    if (verb == Verb::read || earlier.verb == Verb::read || operation_ == earlier.operation_ ||
        !hull.overlaps(earlier.hull))
        return false;
    sort();
    earlier.sort();
    auto own = extents_.begin(), other = earlier.extents_.begin();
    while (own != extents_.end() && other != earlier.extents_.end()) {
        const MemoryRange here = at_owner(key, *own), there = at_owner(earlier.key, *other);
        if (here.overlaps(there)) return true;
        ++(here.start < there.start ? own : other);
    }
    return false;
}

}  // namespace belay::detail::multirail
