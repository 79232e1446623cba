#include "transport/verbs/verbs_rail.hpp"

#include "transport/verbs/verbs_link.hpp"

#include <endian.h>

namespace belay::detail::verbs {

namespace {

struct ImportedKey final : RemoteKey {
    explicit ImportedKey(WireKey key) noexcept
        : RemoteKey(key.address, key.has_atomics != 0), rkey(key.rkey) {}
    std::uint32_t rkey;
};

std::uint32_t rkey_of(const RemoteKey& key) noexcept { return static_cast<const ImportedKey&>(key).rkey; }

}  // namespace

VerbsRail::VerbsRail(VerbsLink& link)
    : link_(link),
      keys_(link.device_.shared_from_this(), link.options_.memory_windows && link.device_.has_windows(),
            std::bind_front(&VerbsLink::bind, &link)) {
    traits_ = {.max_requests = link.options_.send_queue_depth,
               .max_request_extents = std::min<std::size_t>(link.options_.send_queue_depth / 4, 32),
               .has_immediates = true};
    room_for_request_ = traits_.max_request_extents + VerbsLink::work_requests_per_frame;
}

void VerbsRail::on_connected(const Endpoint& peer) noexcept {
    has_atomics_ = link_.device_.has_atomics() && peer.has_atomics != 0;
}

std::unique_ptr<ExportedKey> VerbsRail::export_key(Region& region, MemoryRange memory, Access access) {
    return keys_.export_key(region, memory, access, has_atomics_);
}

std::unique_ptr<RemoteKey> VerbsRail::import_key(const PackedKey& packed, std::size_t /*size*/) {
    return std::make_unique<ImportedKey>(load_unaligned<WireKey>(packed.data()));
}

// ---- Posting

// A request leaves room for a frame, so that it never changes Link::has_room().
bool VerbsRail::has_room() const noexcept { return link_.send_queue_.room() >= room_for_request_; }

// The processor copies inline data, which is safe because this rail reaches only host memory.
bool VerbsRail::goes_inline(Verb verb, std::size_t size) const noexcept {
    return verb == Verb::write && size <= link_.queue_pair_.inline_size();
}

// These two make only tail calls, so they need to save no registers.
[[gnu::flatten]] Posted VerbsRail::post_copy(const RailCopy& copy, Cookie cookie) noexcept {
    if (!has_room() || link_.slot_filled_ != 0 || atomics_pending_ != 0 || link_.send_queue_.chain_is_full())
        return Rail::post_copy(copy, cookie);
    if (!goes_inline(copy.verb, copy.extent.size)) return post_registered(copy, cookie);
    add_copy(copy, nullptr, cookie);
    return link_.flush_is_due() ? Posted::pending : submit();
}

[[gnu::flatten]] Posted VerbsRail::post_registered(const RailCopy& copy, Cookie cookie) noexcept {
    const ibv_mr* const memory = link_.device_.find_registration(*copy.region);
    if (memory == nullptr) return Rail::post_copy(copy, cookie);
    add_copy(copy, memory, cookie);
    return link_.flush_is_due() ? Posted::pending : submit();
}

[[gnu::flatten]] Posted VerbsRail::submit() noexcept {
    link_.submit();
    return Posted::pending;
}

Posted VerbsRail::post(const RailRequest& request, Cookie cookie) {
    if (!has_room()) return Posted::later;
    const auto is_inline = [&](const Extent& extent) { return goes_inline(request.verb, extent.size); };
    const bool needs_key = !is_atomic(request.verb) && !std::ranges::all_of(request.extents, is_inline);
    const ibv_mr* const memory = needs_key ? link_.device_.registration_of(*request.region) : nullptr;
    // Frames come first: one may name the lease of this request's immediate, or be an earlier write.
    link_.seal_slot();
    is_atomic(request.verb) ? add_atomic(request, cookie) : add_copies(request, memory, cookie);
    return submit();
}

void VerbsRail::add_atomic(const RailRequest& request, Cookie cookie) noexcept {
    const ibv_wr_opcode opcode =
        request.verb == Verb::fetch_add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
    const ibv_sge result = link_.slots_.part(link_.slots_.word(link_.send_queue_.next_index()));
    link_.send_queue_.add(opcode, result, {.context = cookie, .is_atomic = true}).wr.atomic = {
        request.key->address + request.extents.front().remote, request.operand, request.desired,
        rkey_of(*request.key)};
    ++atomics_pending_;
}

// Returns how many extents from `first` on can share a work request, as they follow one another at the peer.
std::size_t VerbsRail::gather(const RailRequest& request, std::size_t first) const noexcept {
    const std::span<const Extent> rest = request.extents.subspan(first);
    const std::size_t most = std::min(rest.size(), link_.queue_pair_.settings().scatter_entries);
    if (goes_inline(request.verb, rest.front().size)) return 1;
    std::size_t count = 1;
    while (count < most && rest[count].remote == rest[count - 1].remote + rest[count - 1].size) ++count;
    return count;
}

// Without `memory`, the data goes inline.
ibv_send_wr& VerbsRail::add_copy(const RailCopy& copy, const ibv_mr* memory, Cookie cookie,
                                 unsigned flags) noexcept {
    const auto [local, remote, size] = copy.extent;
    ibv_send_wr& work =
        link_.send_queue_.add(copy.verb == Verb::read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                              scatter_entry({local, size}, memory != nullptr ? memory->lkey : 0), {cookie},
                              memory != nullptr ? flags : flags | IBV_SEND_INLINE);
    work.num_sge = 1;  // An extent is never empty.
    work.wr.rdma = {copy.key->address + remote, rkey_of(*copy.key)};
    return work;
}

void VerbsRail::add_copies(const RailRequest& request, const ibv_mr* memory, Cookie cookie) noexcept {
    // A write may otherwise pass an earlier atomic, which may have been abandoned.
    const unsigned flags = atomics_pending_ > 0 && request.verb == Verb::write ? unsigned{IBV_SEND_FENCE} : 0;
    for (std::size_t next = 0; next < request.extents.size();) {
        const std::span<const Extent> group = request.extents.subspan(next, gather(request, next));
        next += group.size();
        const bool last = next == request.extents.size();
        ibv_send_wr& work = add_copy({request.verb, request.key, request.region, group.front()},
                                     goes_inline(request.verb, group.front().size) ? nullptr : memory,
                                     last ? cookie : nullptr, flags);
        for (const Extent& extent : group.subspan(1))
            link_.send_queue_.extend(scatter_entry({extent.local, extent.size}, memory->lkey));
        if (!last || !request.immediate) continue;
        work.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        work.imm_data = htobe32(*request.immediate);
        link_.spend_credit();
    }
}

// ---- Completions

void VerbsRail::on_succeeded(const SendQueue::Receipt& receipt, std::size_t index) noexcept {
    Completion& completion = *static_cast<Cookie>(receipt.context);
    completion.status = Completion::succeeded;
    if (!receipt.is_atomic) return;
    --atomics_pending_;
    completion.previous = load_unaligned<std::uint64_t>(link_.slots_.word(index).data());
}

bool VerbsRail::quiesce() noexcept {
    if (!keys_.shut_down(link_.queue_pair_)) return false;
    link_.completions_->leave(link_.send_queue_.id(), link_.queue_pair_.settings().completions());
    if (refused_ != nullptr) std::exchange(refused_, nullptr)->status = Completion::revoked;
    return true;
}

}  // namespace belay::detail::verbs
