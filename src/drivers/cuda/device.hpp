#pragma once

#include "drivers/cuda/driver.hpp"
#include "gpu/gpu.hpp"

#include <condition_variable>
#include <functional>

namespace belay::detail::cuda {

/// A GPU, in its primary context, which is the one that CUDA's runtime and PyTorch use.
class CudaGpu final : public Gpu {
public:
    /// Starts the GPU on first use. Throws `invalid_argument` if there is no such index.
    static CudaGpu& at(int index);
    static belay::cuda::Device describe(int index);
    /// Returns the GPU that has all of `memory`, or throws.
    static CudaGpu& having(MemoryRange memory);

    explicit CudaGpu(int index);

    Context context() const noexcept { return context_; }
    Function copy_kernel() const noexcept { return copy_kernel_; }

    /// Returns zeroed memory, which lasts as long as the result.
    std::shared_ptr<const MemoryRange> allocate(std::size_t size);
    std::shared_ptr<const GpuEvent> event_after(Stream stream);
    std::shared_ptr<const GpuEvent> event_after(Event event);

    using OwnStream = std::unique_ptr<CUstream_st, Status (*)(Stream)>;
    /// It is ordered with no other stream, and its kernels go first.
    OwnStream open_stream();

    GpuAllocation allocation_at(VirtualAddress address) override;
    SharedAllocation share(const GpuAllocation& allocation) override;
    std::shared_ptr<const MemoryRange> map(const SharedAllocation& shared, std::size_t size) override;
    std::string sysfs_path() const override;
    DmaBuf dma_buf(MemoryRange memory) noexcept override;
    void flush_nic_writes() override;

private:
    std::unique_ptr<GpuStream> make_stream() override;
    Bytes allocate_pinned(std::size_t size) override;

    std::shared_ptr<const MemoryRange> map_physical(const Descriptor& file, std::size_t size);
    /// Freeing and unmapping may wait for all of the GPU's work, so `release` runs on another thread.
    std::shared_ptr<const MemoryRange> owning(Address start, std::size_t size,
                                              std::function<void(const Current&)> release);
    void release_in_background(std::function<void(const Current&)> release) noexcept;
    void await_releases();

    Context context_ = nullptr;
    Function copy_kernel_ = nullptr;

    std::mutex releases_mutex_;
    std::condition_variable released_;
    std::size_t releases_pending_ = 0;
};

}  // namespace belay::detail::cuda
