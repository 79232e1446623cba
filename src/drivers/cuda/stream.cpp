#include "drivers/cuda/stream.hpp"

#include "drivers/cuda/copy_kernel.hpp"

#include <cstring>

namespace belay::detail::cuda {

namespace {

// A copy engine takes no multiprocessor from the user's kernels, but each call costs microseconds.
constexpr std::size_t most_separate_calls = 2;
constexpr std::size_t worth_a_call = 16 * mebibyte;
// Blocks of about one size keep all of the multiprocessors busy until the end.
constexpr std::size_t most_bytes_per_block = 64 * kibibyte;

static_assert(sizeof(KernelCopy) == sizeof(GpuCopy) && offsetof(KernelCopy, from) == offsetof(GpuCopy, from));

}  // namespace

void CudaStream::start(std::span<const GpuCopy> copies) noexcept {
    const Current cuda(gpu_.context());
    Batch& batch = batches_.emplace_back();
    try {
        queue(cuda, copies, batch);
    } catch (const Exception& exception) {
        batch.result = exception.error();
    }
    if (mark_end(cuda, batch) == Status::success) return;
    // Nothing else can tell when the GPU has let go of the memory.
    const Status status = cuda->cuStreamSynchronize(stream_.get());
    if (status != Status::success) batch.result = cuda_failure("copy", status);
}

void CudaStream::queue(const Current& cuda, std::span<const GpuCopy> copies, Batch& batch) {
    small_.clear();
    for (const auto [to, from, size] : copies) {
        if (copies.size() <= most_separate_calls || size >= worth_a_call) {
            check(cuda->cuMemcpyAsync(number_of(to), number_of(from), size, stream_.get()), "start a copy");
            continue;
        }
        for (std::size_t done = 0; done < size; done += most_bytes_per_block)
            small_.push_back({to + done, from + done, std::min(size - done, most_bytes_per_block)});
    }
    launch(cuda, small_, batch);
}

void CudaStream::launch(const Current& cuda, std::span<const GpuCopy> copies, Batch& batch) {
    while (!copies.empty()) {
        const std::size_t count = std::min(copies.size(), Gpu::chunk_size / sizeof(GpuCopy));
        void* list = lists_.room(gpu_, {}, count * sizeof(GpuCopy)).data();
        std::memcpy(list, copies.data(), count * sizeof(GpuCopy));
        batch.lists.push_back(lists_.take(count * sizeof(GpuCopy)).chunk);
        std::array<void*, 1> arguments{static_cast<void*>(&list)};
        check(cuda->cuLaunchKernel(gpu_.copy_kernel(), static_cast<unsigned>(count), 1, 1, threads_per_block,
                                   1, 1, 0, stream_.get(), arguments.data(), nullptr),
              "start a copy of many pages");
        copies = copies.subspan(count);
    }
}

Status CudaStream::mark_end(const Current& cuda, Batch& batch) noexcept {
    if (idle_events_.empty()) {
        Event made = nullptr;
        if (const Status status = cuda->cuEventCreate(&made, event_disable_timing); status != Status::success)
            return status;
        idle_events_.push_back(made);
    }
    const Status status = cuda->cuEventRecord(idle_events_.back(), stream_.get());
    if (status != Status::success) return status;
    batch.end = idle_events_.back();
    idle_events_.pop_back();
    return status;
}

std::optional<Result<void>> CudaStream::take_finished(bool wait) noexcept {
    Batch& batch = batches_.front();
    if (batch.end != nullptr) {
        const Current cuda(gpu_.context());
        const Status status = wait ? cuda->cuEventSynchronize(batch.end) : cuda->cuEventQuery(batch.end);
        if (status == Status::not_ready) return std::nullopt;
        if (status != Status::success) {
            // Most such errors have stopped the whole context. This covers those that have not.
            cuda->cuStreamSynchronize(stream_.get());
            batch.result = cuda_failure("copy", status);
        }
        idle_events_.push_back(batch.end);
    }
    Result<void> result = std::move(batch.result);
    batches_.pop_front();
    return result;
}

}  // namespace belay::detail::cuda
