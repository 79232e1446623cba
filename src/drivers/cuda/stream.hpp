#pragma once

#include "drivers/cuda/device.hpp"
#include "gpu/pinned_arena.hpp"

#include <deque>

namespace belay::detail::cuda {

/// Gives large copies to the GPU's copy engines, and all the small ones of a batch to one kernel.
/// It is kept for reuse for as long as the process lasts.
class CudaStream final : public GpuStream {
public:
    explicit CudaStream(CudaGpu& gpu) : gpu_(gpu), stream_(gpu.open_stream()) {}

    void start(std::span<const GpuCopy> copies) noexcept override;
    std::optional<Result<void>> take_finished(bool wait) noexcept override;

private:
    struct Batch {
        Event end = nullptr;            ///< Without it, the batch is over already.
        std::vector<Gpu::Chunk> lists;  ///< What its kernels read.
        Result<void> result;
    };

    void queue(const Current& cuda, std::span<const GpuCopy> copies, Batch& batch);
    void launch(const Current& cuda, std::span<const GpuCopy> copies, Batch& batch);
    Status mark_end(const Current& cuda, Batch& batch) noexcept;

    CudaGpu& gpu_;
    CudaGpu::OwnStream stream_;
    std::deque<Batch> batches_;
    std::vector<Event> idle_events_;
    std::vector<GpuCopy> small_;
    PinnedArena lists_;
};

}  // namespace belay::detail::cuda
