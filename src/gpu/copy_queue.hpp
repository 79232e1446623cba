#pragma once

#include "gpu/gpu.hpp"
#include "gpu/gpu_poller.hpp"

#include <deque>
#include <functional>
#include <map>

namespace belay::detail {

/// Batches of copies, which each GPU performs in order. A batch waits for nothing but those before it.
/// The queue must be idle when it is destroyed.
class CopyQueue final : GpuPoller {
public:
    /// It is called from the loop, in the order of the batches, and must not destroy the queue.
    using Done = std::function<void(const Result<void>&)>;

    explicit CopyQueue(Loop& loop) noexcept : GpuPoller(loop) {}

    /// Keeps `staging`, which may be null, until the GPU has let go of it.
    void start(Gpu& gpu, std::span<const GpuCopy> copies, Gpu::Chunk staging, Done done) noexcept;
    /// Adds a batch of no copies.
    void then(Done done) noexcept;

    bool idle() const noexcept { return batches_.empty(); }
    /// Blocks until no more than these are in the GPU's hands. It runs no callback.
    void wait_until_at_most(std::size_t batches, std::size_t chunks) noexcept;

private:
    struct Batch {
        Done done;
        GpuStream* stream = nullptr;
        Gpu::Chunk staging{};
        bool first_in_chunk = false;
        Result<void> result{};
    };

    std::size_t poll() override;
    bool finish_next(bool wait) noexcept;

    std::deque<Batch> batches_;
    std::size_t finished_ = 0;  // This many at the front have yet to be reported.
    std::size_t chunks_ = 0;
    const std::byte* last_chunk_ = nullptr;
    std::map<Gpu*, std::unique_ptr<GpuStream>> streams_;
};

}  // namespace belay::detail
