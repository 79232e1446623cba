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
    /// Blocks until at most `bytes` are left to copy. It runs no callback.
    void wait_until_below(std::size_t bytes) noexcept;

private:
    struct Batch {
        Done done;
        GpuStream* stream = nullptr;
        std::size_t size = 0;
        Gpu::Chunk staging{};
        Result<void> result{};
    };

    std::size_t poll() override;
    bool finish_next(bool wait) noexcept;

    std::deque<Batch> batches_;
    std::size_t finished_ = 0;  // This many at the front have yet to be reported.
    std::size_t bytes_left_ = 0;
    std::map<Gpu*, std::unique_ptr<GpuStream>> streams_;
};

}  // namespace belay::detail
