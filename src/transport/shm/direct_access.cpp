#include "transport/shm/direct_access.hpp"

#include <belay/buffer.hpp>

#include <sys/uio.h>

#include <cstring>

namespace belay::detail::shm {

namespace {

constexpr std::uint64_t entered = 1;
constexpr std::uint64_t closed = 2;
constexpr std::uint64_t ticket_step = 4;
constexpr std::size_t max_mapped_slabs = 4096;

struct Key {
    std::uint64_t gate, ticket;
    std::uint64_t slab_id;  ///< Zero for private memory.
    std::uint64_t start;    ///< An offset in the slab, or an address in the owner.
};

struct Target final : Import {
    bool has_atomics() const noexcept override { return slab != nullptr; }

    Key key{};
    std::shared_ptr<Mapping> slab;
};

iovec in_peer(std::uint64_t address, std::size_t size) noexcept {
    return {std::bit_cast<void*>(address), size};
}

// The processor cannot guess where the next of scattered pages is, and would stall at the start of each.
// Out of line, g++ would drop it as having no effect.
[[gnu::always_inline]] inline void look_ahead(const Extent& next, const std::byte* base) noexcept {
    for (std::size_t offset = 0; offset < std::min(next.size, 4 * cache_line); offset += cache_line) {
        __builtin_prefetch(base + next.remote + offset);
        __builtin_prefetch(next.local + offset);
    }
}

Posted copy_mapped(const NativeRequest& request, std::byte* base) noexcept {
    if (is_atomic(request.verb)) {
        std::byte* word = base + request.extents.front().remote;
        if (reinterpret_cast<std::uintptr_t>(word) % sizeof(std::uint64_t) != 0) return {Posted::declined};
        return {Posted::done, apply_atomic(request.verb, word, request.operand, request.desired)};
    }
    for (const Extent& extent : request.extents) {
        if (&extent != &request.extents.back()) look_ahead((&extent)[1], base);
        if (request.verb == Verb::write) {
            std::memcpy(base + extent.remote, extent.local, extent.size);
        } else {
            std::memcpy(extent.local, base + extent.remote, extent.size);
        }
    }
    return {Posted::done};
}

Posted copy_across(const NativeRequest& request, const Channel& channel, std::uint64_t base) noexcept {
    // A dead peer's process id may be another's by now.
    if (channel.peer_gone()) return {Posted::declined};
    std::array<iovec, max_native_extents> local;
    std::array<iovec, max_native_extents> remote;
    std::size_t count = 0;
    ssize_t total = 0;
    for (const Extent& extent : request.extents) {
        local[count] = {extent.local, extent.size};
        remote[count++] = in_peer(base + extent.remote, extent.size);
        total += static_cast<ssize_t>(extent.size);
    }
    const auto copy = request.verb == Verb::write ? process_vm_writev : process_vm_readv;
    const bool whole = copy(channel.peer(), local.data(), count, remote.data(), count, 0) == total;
    return {whole ? Posted::done : Posted::declined};
}

}  // namespace

class Exporter::Gate final : public Exposure {
public:
    Gate(std::shared_ptr<Exporter> exporter, std::uint32_t index, Region& region, Bytes memory) noexcept
        : exporter_(std::move(exporter)), index_(index), slab_(region.file()) {
        key_ = {index, exporter_->last_ticket_ += ticket_step, slab_ ? slab_->id : 0,
                slab_ ? static_cast<std::uint64_t>(memory.data() - region.bytes().data())
                      : reinterpret_cast<std::uintptr_t>(memory.data())};
    }
    ~Gate() override { exporter_->free_gates_.push_back(index_); }

    std::optional<NativeKey> hand_out() override {
        if (slab_ && !exporter_->share(slab_)) return std::nullopt;
        if (!std::exchange(opened_, true)) word().store(key_.ticket, std::memory_order_release);
        NativeKey key{};
        std::memcpy(key.data(), &key_, sizeof key_);
        return key;
    }

    bool fence(Peer /*peer*/) noexcept override {
        if (!opened_) return true;
        return (word().fetch_or(closed, std::memory_order_acq_rel) & entered) == 0 ||
               exporter_->channel_->peer_gone();
    }

    bool has_atomics() const noexcept override { return slab_ != nullptr; }

private:
    std::atomic<std::uint64_t>& word() const noexcept { return exporter_->channel_->mine().gates[index_]; }

    std::shared_ptr<Exporter> exporter_;
    std::uint32_t index_;
    std::shared_ptr<const SharedFile> slab_;
    Key key_{};
    bool opened_ = false;
};

Result<std::unique_ptr<Exposure>> Exporter::expose(Region& region, Bytes memory) {
    if (!region.file() && (!cross_memory_ || channel_->theirs().reaches_peer.load() == 0)) {
        return Error(Errc::unsupported,
                     "the memory is not from the pool, and the peer may not use process_vm_writev on it");
    }
    if (free_gates_.empty()) {
        if (gates_used_ == gate_count) return Error(Errc::unsupported, "the connection has too many leases");
        free_gates_.push_back(gates_used_++);
    }
    const std::uint32_t index = free_gates_.back();
    free_gates_.pop_back();
    return {std::make_unique<Gate>(shared_from_this(), index, region, memory)};
}

bool Exporter::share(const std::shared_ptr<const SharedFile>& slab) {
    if (shared_slabs_.contains(slab->id)) return true;
    std::erase_if(shared_slabs_, [this](const auto& entry) {
        return entry.second.expired() && channel_->send({Note::slab_gone, entry.first});
    });
    if (!channel_->send({Note::slab, slab->id}, &slab->descriptor)) return false;
    shared_slabs_.emplace(slab->id, slab);
    return true;
}

void Importer::read_notes() {
    constexpr int notes_per_turn = 4096;
    for (int count = 0; count < notes_per_turn; ++count) {
        Descriptor file;
        const std::optional<Note> note = channel_.receive(file);
        if (!note) return;
        if (note->kind == Note::slab_gone) slabs_.erase(note->slab_id);
        if (note->kind == Note::slab_missed) exporter_.on_slab_missed(note->slab_id);
        if (note->kind == Note::slab) map_slab(note->slab_id, file);
    }
}

// It fails if there was no descriptor or address space to spare. The slab's leases are then checked.
void Importer::map_slab(std::uint64_t id, const Descriptor& file) {
    if (slabs_.size() >= max_mapped_slabs) return;
    if (Mapping slab = Mapping::shared(file)) {
        slabs_[id] = std::make_shared<Mapping>(std::move(slab));
    } else {
        channel_.send({Note::slab_missed, id});
    }
}

std::unique_ptr<Import> Importer::import_key(const NativeKey& key, std::size_t size) {
    auto target = std::make_unique<Target>();
    target->key = load_unaligned<Key>(key.data());
    if (target->key.gate >= gate_count) return nullptr;
    if (target->key.slab_id == 0) return target;

    // Its descriptor was sent before the key, but by another road.
    if (!slabs_.contains(target->key.slab_id)) read_notes();
    const auto slab = slabs_.find(target->key.slab_id);
    if (slab == slabs_.end() || !fits(target->key.start, size, slab->second->bytes().size())) return nullptr;
    target->slab = slab->second;
    return target;
}

Posted Importer::post(const NativeRequest& request) const {
    const auto& target = static_cast<const Target&>(*request.target);
    std::atomic<std::uint64_t>& gate = channel_.theirs().gates[target.key.gate];
    std::uint64_t open = target.key.ticket;
    if (!gate.compare_exchange_strong(open, open | entered, std::memory_order_acquire))
        return {Posted::revoked};
    const Posted posted = target.slab ? copy_mapped(request, target.slab->bytes().data() + target.key.start)
                                      : copy_across(request, channel_, target.key.start);
    gate.fetch_and(~entered, std::memory_order_release);
    return posted;
}

bool can_reach(pid_t peer, std::uint64_t address, std::uint64_t expected) noexcept {
    std::uint64_t found = ~expected;
    const iovec local{&found, sizeof found};
    const iovec remote = in_peer(address, sizeof found);
    return peer > 0 && address != 0 && process_vm_readv(peer, &local, 1, &remote, 1, 0) > 0 &&
           found == expected;
}

}  // namespace belay::detail::shm
