#include "connection/staging/staged_memory.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"

namespace belay::detail {

StagedMemory::StagedMemory(Context& context, VirtualAddress start, Runnable& on_progress)
    : context_(context),
      stager_(context.stager()),
      start_(start),
      on_progress_(on_progress),
      producers_(context.host(), on_progress) {}

void StagedMemory::add(const Buffer& buffer) {
    Region& region = region_of(buffer);
    if (region.gpu() != nullptr && region.gpu()->inherited())
        raise(Errc::unsupported, "a forked child cannot use its parent's GPU memory");
    Region*& known = regions_[region.range().end()];
    if (known == nullptr || known->range().size < region.range().size) known = &region;
    if (region.gpu() != nullptr) gpu_ = region.gpu();
    producers_.add(buffer);
}

const Error* StagedMemory::error() const noexcept {
    if (error_) return &*error_;
    return producers_.failure() ? &*producers_.failure() : nullptr;
}

// One region may lie inside another, if the same memory was adopted twice.
Region& StagedMemory::region_at(VirtualAddress address) noexcept {
    auto entry = regions_.upper_bound(address);
    while (entry->second->range().start > address) ++entry;
    return *entry->second;
}

Bytes StagedMemory::room_for(const Scatter& place) noexcept try {
    room_ = {};
    if (error() == nullptr) room_ = stager_.arena.room(*gpu_, start_ + Scatter(place).next(1).offset);
    return room_;
} catch (const Exception& exception) {
    fail(exception.error());
    return {};
}

void StagedMemory::upload_room(Scatter& place, std::size_t size) noexcept {
    move(Direction::to_gpu, place, size);
}

void StagedMemory::upload(Scatter& place, ConstBytes bytes) noexcept {
    while (!bytes.empty() && !room_for(place).empty()) {
        const std::size_t size = std::min(bytes.size(), room_.size());
        std::memcpy(room_.data(), bytes.data(), size);
        upload_room(place, size);
        bytes = bytes.subspan(size);
    }
}

Pinned StagedMemory::download(Scatter& place, std::size_t most) noexcept {
    return move(Direction::from_gpu, place, std::min(most, room_for(place).size()));
}

Pinned StagedMemory::move(Direction direction, Scatter& place, std::size_t most) noexcept {
    const bool to_gpu = direction == Direction::to_gpu;
    const Gpu::Chunk chunk = stager_.arena.take(0).chunk;
    std::size_t moved = 0;
    while (moved < most && !place.done()) {
        // A run of a lease can cross from one allocation to its neighbour, which one copy cannot.
        const VirtualAddress address = start_ + Scatter(place).next(1).offset;
        Region& region = region_at(address);
        const std::size_t in_region = number_of(region.range().end()) - number_of(address);
        const MemoryRange run{address, place.next(std::min(most - moved, in_region)).size};
        const Bytes pinned = room_.subspan(std::exchange(moved, moved + run.size), run.size);

        if (Gpu* const gpu = region.gpu()) {
            const VirtualAddress staged = MemoryRange(pinned).start;
            stager_.add(*this, *gpu, {to_gpu ? address : staged, to_gpu ? staged : address, run.size}, chunk,
                        std::exchange(last_region_, &region) == &region);
        } else if (!region.backs(run)) {
            fail(truncated_file());
        } else {
            const Bytes own = region.host_bytes(run);
            std::ranges::copy(to_gpu ? pinned : own, (to_gpu ? own : pinned).begin());
        }
    }
    return stager_.arena.take(moved);
}

bool StagedMemory::needs_nic_flush() const noexcept {
    return gpu_->nic_access() == Gpu::NicAccess::after_flush;
}

void StagedMemory::flush_nic_writes() noexcept try {
    if (needs_nic_flush()) gpu_->flush_nic_writes();
} catch (const Exception& exception) {
    fail(exception.error());
}

bool StagedMemory::let_go() noexcept {
    if (stager_.gathering_for(*this)) stager_.flush();
    return batches_ == 0;
}

void StagedMemory::on_batch_done(const Result<void>& result) noexcept {
    --batches_;
    if (!result) return fail(result.error());
    context_.host().schedule(on_progress_);
}

void StagedMemory::fail(const Error& cause) noexcept {
    if (!error_) error_ = context_.error(code_of(cause), cause_of(cause));
    if (context_.host().alive()) context_.host().schedule(on_progress_);
}

}  // namespace belay::detail
