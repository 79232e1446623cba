#include "transport/shm/gpu_lender.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"
#include "runtime/background.hpp"

#include <unistd.h>

namespace belay::detail::shm {

class GpuLender::Key final : public ExportedKey {
public:
    Key(GpuLender& lender, Gpu& gpu, MemoryRange memory, Access access)
        : gpu(gpu), memory(memory), access(access), lender_(lender.self_), ticket_(++lender.last_ticket_) {
        lender.keys_[ticket_] = this;
    }
    ~Key() override { close(); }

    std::optional<PackedKey> pack() override {
        return pack_key(GpuKey{.ticket = ticket_,
                               .gpu = static_cast<std::uint64_t>(gpu.index()),
                               .address = number_of(memory.start)});
    }
    bool fence(Peer /*peer*/) noexcept override {
        close();
        return batches == 0;
    }
    bool closed() const noexcept { return lender_.expired(); }

    Gpu& gpu;
    const MemoryRange memory;
    const Access access;
    std::size_t batches = 0;

private:
    void close() noexcept {
        if (const auto lender = std::exchange(lender_, {}).lock()) (*lender)->keys_.erase(ticket_);
    }

    std::weak_ptr<GpuLender*> lender_;
    std::uint64_t ticket_;
};

GpuLender::GpuLender(Loop& loop, const Channel& channel) : loop_(loop), channel_(channel), queue_(loop) {
    const Descriptor file = make_memory_file("belay-gpu-ring", sizeof(GpuRing));
    if (file) memory_ = Mapping::shared(file);
    ring_ = GpuRing::in(memory_);
    if (ring_ == nullptr || !channel.send({Notice::gpu_ring}, &file))
        system_failure(Errc::unsupported, "cannot share a ring for GPU memory")
            .with(Errc::unsupported)
            .raise();
    wake();
}

std::unique_ptr<ExportedKey> GpuLender::export_key(Gpu& gpu, MemoryRange memory, Access access) {
    gpus_[static_cast<std::uint32_t>(gpu.index())].gpu = &gpu;
    return std::make_unique<Key>(*this, gpu, memory, access);
}

void GpuLender::on_file(std::uint64_t position, Descriptor file) {
    if (position - next_ < GpuRing::size) files_[position] = std::move(file);
}

void GpuLender::wake() noexcept {
    if (!stopped_) loop_.wake(*this);
}

bool GpuLender::quiesce() noexcept {
    stopped_ = true;
    unlink();
    return queue_.idle();
}

// ---- Taking requests

bool GpuLender::can_take() const noexcept {
    const GpuRequest& slot = (*ring_)[next_];
    return slot.state.load(std::memory_order_acquire) == GpuRequest::posted && queued_ < GpuRing::size &&
           (slot.head.has_file == 0 || files_.contains(next_));
}

bool GpuLender::arm() {
    ring_->lender.arm();
    return !can_take();
}

std::size_t GpuLender::poll() {
    std::size_t count = 0;
    for (; count < GpuRing::size && can_take(); ++count, ++next_) {
        GpuRequest& slot = (*ring_)[next_];
        GpuRequest::State untaken = GpuRequest::posted;
        if (!slot.state.compare_exchange_strong(untaken, GpuRequest::taken)) break;
        const GpuRequest::Head head = slot.head;
        serve(head, std::span(slot.extents).first(std::min<std::size_t>(head.extent_count, max_extents)));
        files_.erase(next_);
    }
    start_batch();
    return count;
}

void GpuLender::finish(std::uint64_t position, GpuRequest::State outcome) noexcept {
    (*ring_)[position].state.store(outcome, std::memory_order_release);
    ring_->borrower.wake(channel_);
}

void GpuLender::serve(const GpuRequest::Head& head, std::span<const Extent> extents) {
    if (head.kind == GpuRequest::write || head.kind == GpuRequest::read) {
        if (const GpuRequest::State outcome = gather(head, extents); outcome != GpuRequest::taken)
            finish(next_, outcome);
        return;
    }
    const auto known = gpus_.find(head.gpu);
    if (known == gpus_.end() || extents.empty()) return finish(next_, GpuRequest::failed);
    const Extent allocation = extents.front();
    if (head.kind == GpuRequest::map) return map(known->second, head, {allocation.local, allocation.size});
    unmap(known->second.imports, allocation.local);
    finish(next_, GpuRequest::succeeded);
}

// ---- Copying

// Returns `taken` if the request has joined the batch.
GpuRequest::State GpuLender::gather(const GpuRequest::Head& head, std::span<const Extent> extents) {
    const auto open = keys_.find(head.ticket);
    if (open == keys_.end()) return GpuRequest::revoked;
    Key& key = *open->second;
    const bool writes = head.kind == GpuRequest::write;
    if (key.access == (writes ? Access::read : Access::write)) return GpuRequest::failed;
    if (head.continues == 0 || batch_key_ != &key || batch_end_ != next_) start_batch();

    const Imports& imports = gpus_[static_cast<std::uint32_t>(key.gpu.index())].imports;
    const std::size_t earlier = copies_.size();
    const auto refuse = [&] {
        copies_.resize(earlier);
        return GpuRequest::failed;
    };
    for (Extent extent : extents) {
        if (!fits(extent.remote, extent.size, key.memory.size)) return refuse();
        while (extent.size > 0) {
            const auto import = imports.upper_bound(extent.local);
            if (import == imports.end() || import->second.start > extent.local) return refuse();
            const std::size_t size =
                std::min(extent.size, number_of(import->first) - number_of(extent.local));
            const VirtualAddress theirs =
                import->second.here->start + (number_of(extent.local) - number_of(import->second.start));
            const VirtualAddress ours = key.memory.start + extent.remote;
            copies_.push_back({writes ? ours : theirs, writes ? theirs : ours, size});
            extent = {extent.local + size, extent.remote + size, extent.size - size};
        }
    }
    if (std::exchange(batch_key_, &key) == nullptr) batch_start_ = next_;
    batch_end_ = next_ + 1;
    ++queued_;
    return GpuRequest::taken;
}

void GpuLender::start_batch() noexcept {
    Key* const key = std::exchange(batch_key_, nullptr);
    if (key == nullptr) return;
    ++key->batches;
    queue_.start(key->gpu, copies_, nullptr,
                 [this, key, start = batch_start_, end = batch_end_](const Result<void>& result) {
                     if (!result)
                         log(LogLevel::warning, "a peer's copy failed: {}", cause_of(result.error()));
                     for (std::uint64_t position = start; position != end; ++position)
                         finish(position, result ? GpuRequest::succeeded : GpuRequest::failed);
                     queued_ -= end - start;
                     if (--key->batches == 0 && key->closed()) loop_.schedule(*key->on_progress);
                     wake();
                 });
    copies_.clear();
}

// ---- The borrower's allocations

void GpuLender::map(KnownGpu& known, const GpuRequest::Head& head, MemoryRange theirs) {
    // A process cannot open its own handles, and has no need to.
    if (channel_.peer() == getpid()) {
        if (head.borrowers_gpu != head.gpu) return finish(next_, GpuRequest::failed);
        known.imports[theirs.end()] = {theirs.start, std::make_shared<MemoryRange>(theirs)};
        return finish(next_, GpuRequest::succeeded);
    }
    const auto shared =
        std::make_shared<SharedAllocation>(SharedAllocation{head.handle, std::move(files_[next_])});
    if ((head.has_file != 0 && !shared->file) || theirs.end() <= theirs.start)
        return finish(next_, GpuRequest::failed);
    ++queued_;
    // The driver may refuse an allocation while its predecessor is mapped, so earlier unmapping comes first.
    queue_.then([this, &known, theirs, shared, position = next_](const Result<void>& /*result*/) {
        const auto done = [self = std::weak_ptr(self_), &known, theirs,
                           position](const Result<Mapped>& mapped) {
            if (const auto lender = self.lock()) (*lender)->on_mapped(known, theirs, position, mapped);
        };
        try {
            offload<Mapped>(loop_, [gpu = known.gpu, shared, theirs] {
                return gpu->map(*shared, theirs.size);
            }).then(done);
        } catch (const Exception& exception) {
            done(exception.error());
        }
    });
}

void GpuLender::on_mapped(KnownGpu& known, MemoryRange theirs, std::uint64_t position,
                          const Result<Mapped>& mapped) {
    --queued_;
    if (mapped) {
        unmap(known.imports, theirs.start);
        known.imports.emplace(theirs.end(), Import{theirs.start, *mapped});
    } else if (!stopped_) {
        log(LogLevel::warning, "a peer's GPU memory is staged through the host: {}",
            cause_of(mapped.error()));
    }
    finish(position, mapped ? GpuRequest::succeeded : GpuRequest::failed);
    wake();
}

// A copy from memory that has been unmapped would break the context, whatever the peer's excuse.
void GpuLender::unmap(Imports& imports, VirtualAddress start) noexcept {
    const auto import = imports.upper_bound(start);
    if (import == imports.end() || import->second.start != start) return;
    start_batch();
    queue_.then([mapping = std::move(import->second.here)](const Result<void>& /*result*/) {});
    imports.erase(import);
}

}  // namespace belay::detail::shm
