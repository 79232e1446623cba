#include "gpu/gpu.hpp"

namespace belay::detail {

namespace {

// Pinning takes a loop about as long as the longest registration that it waits for.
constexpr std::size_t chunks_pinned_at_once = 8;

}  // namespace

std::unique_ptr<GpuStream> Gpu::take_stream() {
    std::unique_lock lock(mutex_);
    if (idle_streams_.empty()) {
        lock.unlock();
        return make_stream();
    }
    std::unique_ptr<GpuStream> stream = std::move(idle_streams_.back());
    idle_streams_.pop_back();
    return stream;
}

void Gpu::keep_stream(std::unique_ptr<GpuStream> stream) noexcept {
    const std::lock_guard lock(mutex_);
    idle_streams_.push_back(std::move(stream));
}

Gpu::Chunk Gpu::take_chunk() {
    std::unique_lock lock(mutex_);
    if (free_chunks_.empty()) {
        const Bytes pinned = allocate_pinned(chunks_pinned_at_once * chunk_size);
        for (std::size_t offset = 0; offset < pinned.size(); offset += chunk_size)
            free_chunks_.push_back(&pinned[offset]);
    }
    std::byte* const start = free_chunks_.back();
    free_chunks_.pop_back();
    lock.unlock();
    return {start, [this](std::byte* chunk) {
                const std::lock_guard returning(mutex_);
                free_chunks_.push_back(chunk);
            }};
}

}  // namespace belay::detail
