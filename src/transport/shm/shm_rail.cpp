#include "transport/shm/shm_rail.hpp"

#include <belay/buffer.hpp>

#include "transport/shm/landing.hpp"
#include "transport/shm/streaming_copy.hpp"

#include <sys/uio.h>

#include <cstring>

namespace belay::detail::shm {

namespace {

constexpr std::uint64_t entered = 1;
constexpr std::uint64_t closed = 2;
constexpr std::uint64_t ticket_step = 4;
constexpr std::size_t max_mapped_slabs = 4096;
// Only copies on a GPU are ever in flight, and it takes a third of a millisecond over this many.
constexpr std::size_t gpu_bytes_in_flight = 512 * mebibyte;

struct Key {
    std::uint64_t gate, ticket;
    std::uint64_t slab_id;  ///< Zero for private memory.
    std::uint64_t start;    ///< An offset in the slab, or an address in the owner.
};

class ImportedKey final : public RemoteKey {
public:
    /// `gate` is in the channel's segment, and is used only while the rail exists.
    ImportedKey(const Key& key, std::atomic<std::uint64_t>& gate, std::shared_ptr<Mapping> slab) noexcept
        : RemoteKey(key.start, slab != nullptr),
          mapped(slab ? slab->bytes().data() + key.start : nullptr),
          gate_(gate),
          ticket_(key.ticket),
          slab_(std::move(slab)) {}

    /// Returns false if the gate is closed.
    bool enter() const noexcept {
        std::uint64_t open = ticket_;
        return gate_.compare_exchange_strong(open, open | entered, std::memory_order_acquire);
    }
    // This may undo a close that comes between its two steps. But that close has seen the gate entered, so
    // the owner has no fence yet, and closes it again.
    void leave() const noexcept {
        gate_.store(gate_.load(std::memory_order_relaxed) & ~entered, std::memory_order_release);
    }

    std::byte* const mapped;  ///< It is null for private memory.

private:
    std::atomic<std::uint64_t>& gate_;
    std::uint64_t ticket_;
    std::shared_ptr<Mapping> slab_;
};

struct ImportedGpuKey final : RemoteKey {
    explicit ImportedGpuKey(const GpuKey& key) noexcept : RemoteKey(key.address, false), key(key) {
        only_between_gpus = true;
    }

    GpuKey key;
};

iovec in_peer(std::uint64_t address, std::size_t size) noexcept {
    return {std::bit_cast<void*>(address), size};
}

constexpr std::size_t prefetched_size = 4 * cache_line;

// The processor cannot guess where the next of scattered pages is, and would stall at the start of each.
// If this were not inlined, g++ would drop it as having no effect.
[[gnu::always_inline]] inline void prefetch(const Extent& next, const std::byte* base) noexcept {
    for (std::size_t offset = 0; offset < std::min(next.size, prefetched_size); offset += cache_line) {
        __builtin_prefetch(base + next.remote + offset);
        __builtin_prefetch(opaque_pointer(next.local + offset));
    }
}

[[gnu::noinline]] void stream_mapped(const RailRequest& request, std::byte* base) {
    const auto source_and_target = [&](const Extent& extent) {
        std::byte* const local = request.region->host_bytes({extent.local, extent.size}).data();
        return request.verb == Verb::write ? std::pair(local, base + extent.remote)
                                           : std::pair(base + extent.remote, local);
    };
    // The copy fetches the next source, but would stall on finding its page unless that was begun earlier
    // still.
    constexpr std::ptrdiff_t translated_ahead = 4;
    const StreamingCopy streaming;
    for (const Extent& extent : request.extents) {
        if (&request.extents.back() - &extent >= translated_ahead)
            __builtin_prefetch(source_and_target((&extent)[translated_ahead]).first, 0, 0);
        const auto [source, target] = source_and_target(extent);
        const Extent& next = &extent != &request.extents.back() ? (&extent)[1] : extent;
        streaming.copy(target, {source, extent.size}, source_and_target(next).first);
    }
}

Posted copy_mapped(const RailRequest& request, std::byte* base, Cookie cookie) {
    if (is_atomic(request.verb)) {
        std::byte* word = base + request.extents.front().remote;
        if (reinterpret_cast<std::uintptr_t>(word) % sizeof(std::uint64_t) != 0) return Posted::declined;
        cookie->previous = apply_atomic(request.verb, word, request.operand, request.desired);
        return Posted::done;
    }
    if (request.whole_size != 0 && StreamingCopy::pays_for(request.whole_size)) {
        stream_mapped(request, base);
        return Posted::done;
    }
    for (const Extent& extent : request.extents) {
        const std::ptrdiff_t ahead =
            extent.size <= prefetched_size ? 8 : 1;  // The next small one is too soon.
        if (&request.extents.back() - &extent >= ahead) prefetch((&extent)[ahead], base);
        std::byte* const local = request.region->host_bytes({extent.local, extent.size}).data();
        if (request.verb == Verb::write) {
            std::memcpy(base + extent.remote, local, extent.size);
        } else {
            std::memcpy(local, base + extent.remote, extent.size);
        }
    }
    return Posted::done;
}

[[gnu::noinline]] Posted copy_across(const RailRequest& request, const Channel& channel,
                                     std::uint64_t base) noexcept {
    // A dead peer's process id may belong to another process by now.
    if (channel.peer_gone()) return Posted::declined;
    std::array<iovec, max_extents> local;
    std::array<iovec, max_extents> remote;
    std::size_t count = 0;
    ssize_t total = 0;
    for (const Extent& extent : request.extents) {
        local[count] = {opaque_pointer(extent.local), extent.size};
        remote[count++] = in_peer(base + extent.remote, extent.size);
        total += static_cast<ssize_t>(extent.size);
    }
    const auto copy = request.verb == Verb::write ? process_vm_writev : process_vm_readv;
    const ssize_t copied = copy(channel.peer(), local.data(), count, remote.data(), count, 0);
    if (copied == total) return Posted::done;
    return copied > 0 ? Posted::interrupted : Posted::declined;
}

}  // namespace

/// The owner's side. Exported keys share it, so that they can finish their fences after the link has gone.
struct ShmRail::Gates {
    // Sends the peer the slab's descriptor, unless it has it already.
    bool share(const std::shared_ptr<const SharedFile>& slab) {
        if (shared_slabs.contains(slab->id)) return true;
        std::erase_if(shared_slabs, [this](const auto& entry) {
            return entry.second.expired() && channel->send({Notice::slab_gone, entry.first});
        });
        if (!channel->send({Notice::slab, slab->id}, &slab->descriptor)) return false;
        shared_slabs.emplace(slab->id, slab);
        return true;
    }

    std::shared_ptr<Channel> channel;
    std::map<std::uint64_t, std::weak_ptr<const SharedFile>> shared_slabs{};
    std::vector<std::uint64_t> free{};
    std::uint64_t used = 0;
    std::uint64_t last_ticket = 0;
};

class ShmRail::Gate final : public ExportedKey {
public:
    Gate(std::shared_ptr<Gates> gates, Region& region, MemoryRange memory) noexcept
        : gates_(std::move(gates)), slab_(region.file()) {
        key_ = {gates_->free.back(), gates_->last_ticket += ticket_step, slab_ ? slab_->id : 0,
                number_of(memory.start) - (slab_ ? number_of(region.range().start) : 0)};
        gates_->free.pop_back();
        has_atomics = slab_ != nullptr;
    }
    ~Gate() override { gates_->free.push_back(key_.gate); }

    std::optional<PackedKey> pack() override {
        if (slab_ && !gates_->share(slab_)) return std::nullopt;
        if (!std::exchange(opened_, true)) word().store(key_.ticket, std::memory_order_release);
        return pack_key(key_);
    }

    bool fence(Peer /*peer*/) noexcept override {
        if (!opened_) return true;
        return (word().fetch_or(closed, std::memory_order_acq_rel) & entered) == 0 ||
               gates_->channel->peer_gone();
    }

private:
    std::atomic<std::uint64_t>& word() const noexcept { return gates_->channel->mine().gates[key_.gate]; }

    std::shared_ptr<Gates> gates_;
    std::shared_ptr<const SharedFile> slab_;
    Key key_{};
    bool opened_ = false;
};

ShmRail::ShmRail(Loop& loop, std::shared_ptr<Channel> channel, bool cross_memory, OnNotice on_notice)
    : loop_(loop),
      channel_(*channel),
      cross_memory_(cross_memory),
      on_notice_(std::move(on_notice)),
      gates_(std::make_shared<Gates>(Gates{std::move(channel)})) {
    traits_ = {.max_requests = GpuRing::size,
               .max_request_bytes = mebibyte,
               .max_request_extents = max_extents,
               .frames_overtake = true,
               .gpu_path = RailTraits::GpuPath::owner,
               .bytes_in_flight = gpu_bytes_in_flight,
               .fence = Fence::gate,
               .copies_within_call = true};
}

std::unique_ptr<ExportedKey> ShmRail::export_key(Region& region, MemoryRange memory, Access access) {
    if (Gpu* const gpu = region.gpu()) {
        if (!gpu_lender_) gpu_lender_ = std::make_unique<GpuLender>(loop_, channel_);
        return gpu_lender_->export_key(*gpu, memory, access);
    }
    if (!region.file() && (!cross_memory_ || channel_.theirs().reaches_peer.load() == 0))
        raise(Errc::unsupported,
              "the memory is not from the pool, and the peer may not use process_vm_writev on it");
    if (gates_->free.empty()) {
        if (gates_->used == gate_count) raise(Errc::unsupported, "the connection has too many leases");
        gates_->free.push_back(gates_->used++);
    }
    return std::make_unique<Gate>(gates_, region, memory);
}

void ShmRail::read_socket() {
    constexpr int notices_per_turn = 4096;
    for (int count = 0; count < notices_per_turn; ++count) {
        Descriptor file;
        const std::optional<Notice> notice = channel_.receive(file);
        if (!notice) break;
        on_notice_(*notice, file);
        if (notice->kind == Notice::slab_gone) peer_slabs_.erase(notice->id);
        if (notice->kind == Notice::slab_missed) gates_->shared_slabs.erase(notice->id);
        if (notice->kind == Notice::slab) map_slab(notice->id, file);
        if (notice->kind == Notice::gpu_ring) map_gpu_ring(file);
        if (notice->kind == Notice::gpu_file && gpu_lender_)
            gpu_lender_->on_file(notice->id, std::move(file));
    }
    if (gpu_lender_) gpu_lender_->wake();
    if (gpu_borrower_) gpu_borrower_->wake();
}

// Quiescing may have to wait for the peer's exit, which cannot be seen from another namespace of processes.
void ShmRail::map_gpu_ring(const Descriptor& file) {
    Mapping ring = Mapping::shared(file);
    if (!gpu_borrower_ && GpuRing::in(ring) != nullptr && channel_.peer() > 0)
        gpu_borrower_ = std::make_unique<GpuBorrower>(loop_, channel_, std::move(ring), *rail_events_);
}

// This fails if no descriptor or address space is left. The slab's leases then use the checked path, and the
// owner sends the slab again with its next lease.
void ShmRail::map_slab(std::uint64_t id, const Descriptor& file) {
    if (peer_slabs_.size() >= max_mapped_slabs) return;
    if (Mapping slab = Mapping::shared(file)) {
        slab.advise_huge_pages();  // Whoever touches a page first decides its size.
        peer_slabs_[id] = std::make_shared<Mapping>(std::move(slab));
    } else {
        channel_.send({Notice::slab_missed, id});
    }
}

std::unique_ptr<RemoteKey> ShmRail::import_key(const PackedKey& packed, std::size_t size) {
    const auto key = load_unaligned<Key>(packed.data());
    if (key.gate == GpuKey::no_gate) {
        if (!gpu_borrower_) read_socket();
        return gpu_borrower_ ? std::make_unique<ImportedGpuKey>(load_unaligned<GpuKey>(packed.data()))
                             : nullptr;
    }
    if (key.gate >= gate_count) return nullptr;
    std::atomic<std::uint64_t>& gate = channel_.theirs().gates[key.gate];
    if (key.slab_id == 0) return std::make_unique<ImportedKey>(key, gate, nullptr);

    // The slab's descriptor was sent before the key, but over the socket instead of the ring.
    if (!peer_slabs_.contains(key.slab_id)) read_socket();
    const auto slab = peer_slabs_.find(key.slab_id);
    if (slab == peer_slabs_.end() || !fits(key.start, size, slab->second->bytes().size())) return nullptr;
    return std::make_unique<ImportedKey>(key, gate, slab->second);
}

Posted ShmRail::post(const RailRequest& request, Cookie cookie) {
    if (request.region == nullptr || request.region->gpu() == nullptr)
        return copy_through_gate(request, cookie);
    return gpu_borrower_->post(static_cast<const ImportedGpuKey&>(*request.key).key, request, cookie);
}

// Sending more than the ring holds waits for the peer's worker either way.
bool ShmRail::lends_message(const Region& region, std::size_t size) const noexcept {
    return size > std::max(channel_.outgoing_ring().size(), largest_landing) && region.file();
}

bool ShmRail::quiesce() noexcept {
    const bool lent = !gpu_lender_ || gpu_lender_->quiesce();
    return (!gpu_borrower_ || gpu_borrower_->quiesce()) && lent;
}

Posted ShmRail::copy_through_gate(const RailRequest& request, Cookie cookie) {
    const auto& target = static_cast<const ImportedKey&>(*request.key);
    if (!target.enter()) return Posted::revoked;
    const Posted posted = target.mapped != nullptr ? copy_mapped(request, target.mapped, cookie)
                                                   : copy_across(request, channel_, target.address);
    target.leave();
    return posted;
}

Posted ShmRail::post_copy(const RailCopy& copy, Cookie cookie) noexcept {
    const auto& target = static_cast<const ImportedKey&>(*copy.key);
    if (target.mapped == nullptr) return Rail::post_copy(copy, cookie);
    std::byte* const local = static_cast<std::byte*>(opaque_pointer(copy.extent.local));
    std::byte* const remote = target.mapped + copy.extent.remote;
    const bool writes = copy.verb == Verb::write;
    const std::size_t size = copy.extent.size;
    if (!target.enter()) return Posted::revoked;
    copy_bytes(writes ? remote : local, writes ? local : remote, size);
    target.leave();
    return Posted::done;
}

bool can_reach(pid_t peer, std::uint64_t address, std::uint64_t expected) noexcept {
    std::uint64_t found = ~expected;
    const iovec local{&found, sizeof found};
    const iovec remote = in_peer(address, sizeof found);
    return peer > 0 && address != 0 && process_vm_readv(peer, &local, 1, &remote, 1, 0) > 0 &&
           found == expected;
}

}  // namespace belay::detail::shm
