#include "transport/verbs/verbs_rail.hpp"

#include "transport/verbs/verbs_link.hpp"

#include <endian.h>

namespace belay::detail::verbs {

namespace {

// The window covers a round trip through a loaded fabric, and a worker that is slow to post more.
constexpr double seconds_in_flight = 200e-6;
// The peer's usual credit covers no more, so sending this much waits for its worker either way.
constexpr std::size_t largest_copied_message = 512 * kibibyte;

struct ImportedKey final : RemoteKey {
    explicit ImportedKey(const WireKey& key) noexcept
        : RemoteKey(key.address, key.has_atomics != 0), wire(key) {}
    WireKey wire;
};

const WireKey& wire_key_of(const RemoteKey& key) noexcept {
    return static_cast<const ImportedKey&>(key).wire;
}

std::size_t window_for(const VerbsOptions& options, const Route& route) {
    if (options.bytes_in_flight) return *options.bytes_in_flight;
    const double bytes_per_second = route.device->gigabits_per_second(route.gid.port_num) * 1e9 / 8;
    return std::max(static_cast<std::size_t>(bytes_per_second * seconds_in_flight), max_bytes_in_flight);
}

// A deep queue holds two requests, and the work requests that they leave for frames.
std::size_t extents_per_request(std::size_t depth) noexcept {
    constexpr std::size_t usual_depth = 128, most = 60;
    return depth >= usual_depth ? most : depth / 4;
}

// Without `memory`, the data goes inline.
ibv_send_wr& add_copy(SendQueue& queue, std::uint32_t rkey, const RailCopy& copy, const ibv_mr* memory,
                      Cookie cookie, unsigned flags = 0) noexcept {
    const auto [local, remote, size] = copy.extent;
    ibv_send_wr& work = queue.add(copy.verb == Verb::read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                  scatter_entry({local, size}, memory != nullptr ? memory->lkey : 0),
                                  {cookie}, memory != nullptr ? flags : flags | IBV_SEND_INLINE);
    work.num_sge = 1;  // An extent is never empty.
    work.wr.rdma = {copy.key->address + remote, rkey};
    return work;
}

// A shorter way for the extents from `first` on, until one is the last or is followed directly at the peer.
// Returns how many it added.
[[gnu::noinline]] std::size_t add_separate_copies(SendQueue& queue, std::uint32_t rkey,
                                                  const RailRequest& request, std::size_t first,
                                                  std::uint32_t lkey, unsigned flags) noexcept {
    const std::uint64_t base = request.key->address;
    const Extent* const start = &request.extents[first];
    const Extent* next = start;
    queue.add_copies(request.verb == Verb::read ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, rkey, flags,
                     request.extents.size() - first - 1, [&](ibv_sge& part, auto& address) {
                         const auto [local, remote, size] = *next;
                         if (remote + size == next[1].remote) return false;
                         part = scatter_entry({local, size}, lkey);
                         address = base + remote;
                         ++next;
                         return true;
                     });
    return static_cast<std::size_t>(next - start);
}

}  // namespace

VerbsRail::VerbsRail(VerbsLink& link)
    : link_(link),
      keys_(link.loop_, link.device_.shared_from_this(), link.options_,
            [&link] {
                link.ends_connection_ = true;
                link.lose_soon({Errc::peer_lost,
                                "it did not let go of a lease within Options::revoke_grace, and its key "
                                "cannot be withdrawn"});
            }),
      local_use_{.relaxed = link.options_.relaxed_ordering},
      local_domain_(link.device_.domain_for(local_use_)) {
    const std::size_t window = window_for(link.options_, link.queue_pair_.route());
    traits_ = {.max_requests = link.options_.send_queue_depth,
               .max_request_bytes = std::min(window, max_bytes_in_flight) / 4,
               .max_request_extents = extents_per_request(link.options_.send_queue_depth),
               .has_immediates = true,
               .gpu_path = RailTraits::GpuPath::nic,
               .bytes_in_flight = window,
               .fence = keys_.usual_fence()};
    room_for_request_ = traits_.max_request_extents + VerbsLink::work_requests_per_frame;
}

void VerbsRail::on_peer_known(const Endpoint& peer) noexcept {
    has_atomics_ = link_.device_.has_atomics() && peer.has_atomics != 0;
}

void VerbsRail::on_connected() {
    keys_.add_queue_pair(link_.windows_);
    for (const std::unique_ptr<Stripe>& stripe : link_.stripes_) keys_.add_queue_pair(stripe->windows);
    if (link_.stripes_.empty()) return;
    // Order holds only within a queue pair.
    traits_.max_requests *= link_.stripes_.size() + 1;
    traits_.order = RailTraits::Order::none;
    traits_.frames_overtake = true;
    traits_.has_immediates = false;
}

SlowStep VerbsRail::slow_registration(Region& region) {
    return link_.device_.slow_registration(region, local_use_);
}

// Memory of the user's own is not pinned for a message's sake.
bool VerbsRail::lends_message(const Region& region, std::size_t size) const noexcept {
    return size > largest_copied_message && keys_.fence_for(region, size) != Fence::registration &&
           (region.file() || region.find(local_domain_) != nullptr);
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

bool VerbsRail::is_full() const noexcept { return !has_room() && link_.stripes_.empty(); }

bool VerbsRail::goes_inline(Verb verb, std::size_t size) const noexcept {
    return verb == Verb::write && size <= link_.queue_pair_.inline_size();
}

// The processor copies inline data.
bool VerbsRail::goes_inline(const RailRequest& request, const Extent& extent) const noexcept {
    return goes_inline(request.verb, extent.size) && request.region->gpu() == nullptr;
}

// These two make only tail calls, so they need to save no registers.
[[gnu::flatten]] Posted VerbsRail::post_copy(const RailCopy& copy, Cookie cookie) noexcept {
    if (link_.send_queue_.room() <= VerbsLink::work_requests_per_frame || link_.slot_filled_ != 0 ||
        atomics_pending_ != 0 || link_.send_queue_.chain_is_full())
        return Rail::post_copy(copy, cookie);
    if (!goes_inline(copy.verb, copy.extent.size)) return post_registered(copy, cookie);
    add_copy(link_.send_queue_, wire_key_of(*copy.key).rkey, copy, nullptr, cookie);
    return link_.flush_is_due() ? Posted::pending : submit();
}

[[gnu::flatten]] Posted VerbsRail::post_registered(const RailCopy& copy, Cookie cookie) noexcept {
    const ibv_mr* const memory = Device::find_registration(*copy.region, local_domain_);
    if (memory == nullptr || (copy.verb == Verb::read && traits_.frames_overtake))
        return Rail::post_copy(copy, cookie);
    add_copy(link_.send_queue_, wire_key_of(*copy.key).rkey, copy, memory, cookie);
    return link_.flush_is_due() ? Posted::pending : submit();
}

[[gnu::flatten]] Posted VerbsRail::submit() noexcept {
    link_.submit();
    return Posted::pending;
}

Posted VerbsRail::post(const RailRequest& request, Cookie cookie) {
    const std::optional<std::size_t> stripe = choose_stripe(request);
    if (!stripe && !has_room()) return Posted::later;
    const auto is_inline = [&](const Extent& extent) { return goes_inline(request, extent); };
    const bool needs_key = !is_atomic(request.verb) && !std::ranges::all_of(request.extents, is_inline);
    const ibv_mr* memory = needs_key ? Device::find_registration(*request.region, local_domain_) : nullptr;
    if (needs_key && memory == nullptr) {
        if (slow_registration(*request.region)) return Posted::unregistered;
        memory = link_.device_.registration_of(*request.region, local_use_);
    }
    const WireKey& key = wire_key_of(*request.key);
    if (stripe) {
        add_confirmed(link_.stripes_[*stripe]->send_queue, key.stripe_rkeys[*stripe], request, memory, cookie,
                      0);
        link_.stripes_[*stripe]->post();
        return Posted::pending;
    }

    // Frames come first: one may name the lease of this request's immediate, or be an earlier write.
    link_.seal_slot();
    if (is_atomic(request.verb)) {
        add_atomic(request, cookie);
        return submit();
    }
    // A write may otherwise pass an earlier atomic, which may have been abandoned.
    const unsigned flags = atomics_pending_ > 0 && request.verb == Verb::write ? unsigned{IBV_SEND_FENCE} : 0;
    if (request.confirmed) {
        add_confirmed(link_.send_queue_, key.rkey, request, memory, cookie, flags);
        link_.update_room();
        return submit();
    }
    ibv_send_wr& last = add_copies(link_.send_queue_, key.rkey, request, memory, cookie, flags);
    if (request.immediate) {
        last.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        last.imm_data = htobe32(*request.immediate);
        link_.spend_credit();
    }
    return submit();
}

// The queue pairs take turns, and one that is full misses its turn.
std::optional<std::size_t> VerbsRail::choose_stripe(const RailRequest& request) noexcept {
    const std::size_t stripes =
        std::min<std::size_t>(wire_key_of(*request.key).stripes, link_.stripes_.size());
    if (stripes == 0) return std::nullopt;
    if (size_of(request.extents) < smallest_striped && request.extents.size() < traits_.max_request_extents)
        return std::nullopt;
    for (std::size_t tries = 0; tries <= stripes; ++tries) {
        const std::size_t index = stripe_turn_++ % (stripes + 1);
        if (index == stripes && has_room()) break;
        if (index < stripes && link_.stripes_[index]->send_queue.room() >= room_for_request_) return index;
    }
    return std::nullopt;
}

// A device may acknowledge a write before the bytes are in place, and a frame on another queue pair could
// then arrive first. It answers a read only afterwards.
void VerbsRail::add_confirmed(SendQueue& queue, std::uint32_t rkey, const RailRequest& request,
                              const ibv_mr* memory, Cookie cookie, unsigned flags) noexcept {
    const bool writes = request.verb == Verb::write;
    add_copies(queue, rkey, request, memory, writes ? nullptr : cookie, flags);
    if (!writes) return;
    if (link_.flush_word_) return link_.flush_word_->add_read(queue, cookie);
    queue.add(IBV_WR_RDMA_READ, {}, {cookie}).wr.rdma = {};
}

bool VerbsRail::post_probe(Cookie cookie) noexcept {
    link_.seal_slot();
    if (link_.send_queue_.room() == 0) return false;
    link_.flush_word_->add_read(link_.send_queue_, cookie);
    link_.update_room();
    link_.submit();
    return true;
}

unsigned VerbsRail::distance_to(Region& region) { return link_.device_.distance_to(region); }

void VerbsRail::add_atomic(const RailRequest& request, Cookie cookie) noexcept {
    const ibv_wr_opcode opcode =
        request.verb == Verb::fetch_add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
    const ibv_sge result = link_.atomic_results_.place(link_.send_queue_.next_index());
    link_.send_queue_.add(opcode, result, {.context = cookie, .is_atomic = true}).wr.atomic = {
        request.key->address + request.extents.front().remote, request.operand, request.desired,
        wire_key_of(*request.key).rkey};
    ++atomics_pending_;
}

// Returns how many extents from `first` on can share a work request, as they follow one another at the peer.
inline std::size_t VerbsRail::gather(const RailRequest& request, std::size_t first) const noexcept {
    const std::span<const Extent> rest = request.extents.subspan(first);
    const std::size_t most = std::min(rest.size(), link_.queue_pair_.settings().scatter_entries);
    if (goes_inline(request, rest.front())) return 1;
    std::size_t count = 1;
    while (count < most && rest[count].remote == rest[count - 1].remote + rest[count - 1].size) ++count;
    return count;
}

ibv_send_wr& VerbsRail::add_copies(SendQueue& queue, std::uint32_t rkey, const RailRequest& request,
                                   const ibv_mr* memory, Cookie cookie, unsigned flags) noexcept {
    for (std::size_t next = 0;;) {
        if (memory != nullptr) next += add_separate_copies(queue, rkey, request, next, memory->lkey, flags);
        const std::span<const Extent> group = request.extents.subspan(next, gather(request, next));
        next += group.size();
        const bool last = next == request.extents.size();
        ibv_send_wr& work =
            add_copy(queue, rkey, {request.verb, request.key, request.region, group.front()},
                     goes_inline(request, group.front()) ? nullptr : memory, last ? cookie : nullptr, flags);
        for (const Extent& extent : group.subspan(1))
            queue.extend(scatter_entry({extent.local, extent.size}, memory->lkey));
        if (last) return work;
    }
}

// ---- Completions

void VerbsRail::on_succeeded(const SendQueue::Receipt& receipt, std::size_t index) noexcept {
    Completion& completion = *static_cast<Cookie>(receipt.context);
    completion.status = Completion::succeeded;
    if (!receipt.is_atomic) return;
    --atomics_pending_;
    completion.previous = link_.atomic_results_.load(index);
}

bool VerbsRail::quiesce() noexcept {
    if (!link_.shut_down(keys_)) return false;
    if (refused_ != nullptr) std::exchange(refused_, nullptr)->status = Completion::revoked;
    return true;
}

}  // namespace belay::detail::verbs
