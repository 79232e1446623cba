#include "connection/leases/lent_memory.hpp"

namespace belay::detail {

LentMemory::LentMemory(Pages pages, bool writes)
    : pages_(std::move(pages.table)),
      start_(range_of(pages.buffer).start),
      strictest_region_(&region_of(pages.buffer)),
      may_shrink_(strictest_region_->may_shrink()) {
    one_claim_.hold(std::move(pages.buffer), writes, pages_.runs());
}

LentMemory::LentMemory(std::span<const Buffer> buffers, bool writes)
    : many_claims_(buffers.size()), strictest_region_(&region_of(buffers.front())) {
    // A buffer of no bytes may have any address, even null.
    const auto place = [](const Buffer& buffer) {
        return std::pair(buffer.size() == 0, range_of(buffer).start);
    };
    start_ = range_of(*std::ranges::min_element(buffers, {}, place)).start;
    Claim* claim = many_claims_.data();
    for (const Buffer& buffer : buffers) {
        pages_.append({number_of(range_of(buffer).start) - number_of(start_), buffer.size()});
        (claim++)->hold(buffer, writes);
        if (&storage_of(buffer) != &storage_of(buffers.front())) one_allocation_ = false;
        if (is_on_gpu(buffer)) strictest_region_ = &region_of(buffer);
    }
    // A key, or a run of neighbouring buffers, spans several claims.
    announce_hold(this, start_, pages_.runs(), writes);
}

std::unique_ptr<StagedMemory> LentMemory::stage(Context& context, Runnable& on_progress) const {
    if (strictest_region_->gpu() == nullptr) return nullptr;
    auto staged = std::make_unique<StagedMemory>(context, start_, on_progress);
    for (const Claim& claim : claims()) staged->add(claim.buffer());
    return staged;
}

bool LentMemory::probe(const Scatter& place, std::size_t size) noexcept {
    const MemoryRange touched{start_, place.reach(size)};
    may_shrink_ = std::ranges::any_of(
        claims(), [](const Claim& claim) { return region_of(claim.buffer()).may_shrink(); });
    if (Region* const only = region()) return only->backs(touched);
    return std::ranges::all_of(claims(), [](const Claim& claim) { return is_backed(claim.buffer()); });
}

void LentMemory::abandon() noexcept {
    for (Claim& claim : claims()) claim.abandon();
}

std::size_t LentMemory::bytes_held() const noexcept {
    std::size_t total = 0;
    for (const Claim& claim : claims()) total += claim.bytes_held();
    return total;
}

}  // namespace belay::detail
