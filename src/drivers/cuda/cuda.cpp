#include <belay/cuda.hpp>

#include "base/failure.hpp"
#include "drivers/cuda/device.hpp"
#include "memory/storage.hpp"

#include <map>

namespace belay::cuda {

using detail::cuda::CudaGpu;

namespace {

CudaGpu* cuda_gpu_of(const Buffer& memory) noexcept {
    return memory ? dynamic_cast<CudaGpu*>(detail::region_of(memory).gpu()) : nullptr;
}

CudaGpu& gpu_of(const Buffer& memory) {
    if (!memory) detail::empty_handle("Buffer").raise();
    CudaGpu* const gpu = cuda_gpu_of(memory);
    if (gpu == nullptr) detail::raise(Errc::invalid_argument, "the Buffer is not in a GPU's memory");
    return *gpu;
}

void* address_of(const Buffer& memory, bool writes) {
    gpu_of(memory);
    if (const Error* error = detail::refusal(memory, writes)) error->raise();
    return detail::opaque_pointer(detail::range_of(memory).start);
}

CudaGpu& live_gpu_of(const Buffer& memory) {
    CudaGpu& gpu = gpu_of(memory);
    if (gpu.inherited())
        detail::raise(Errc::unsupported, "a forked child cannot use its parent's GPU memory");
    return gpu;
}

}  // namespace

std::vector<Device> devices() {
    int count = 0;
    detail::cuda::check(detail::cuda::api().cuDeviceGetCount(&count), "count the GPUs");
    std::vector<Device> all(static_cast<std::size_t>(count));
    for (int index = 0; Device & device : all) device = CudaGpu::describe(index++);
    return all;
}

Buffer allocate(std::size_t size, int device) {
    CudaGpu& gpu = CudaGpu::at(device);
    const std::shared_ptr<const detail::MemoryRange> memory = gpu.allocate(size);
    return detail::adopt_memory(*memory, &gpu, true, memory);
}

Buffer adopt(void* address, std::size_t size, std::shared_ptr<void> owner) {
    const detail::MemoryRange memory{detail::VirtualAddress{reinterpret_cast<std::uintptr_t>(address)}, size};
    return detail::adopt_memory(memory, size != 0 ? &CudaGpu::having(memory) : nullptr, true,
                                std::move(owner));
}

Buffer after_stream(const Buffer& memory, CUstream_st* stream) {
    return detail::with_event(memory, live_gpu_of(memory).event_after(stream));
}

Buffer after_event(const Buffer& memory, CUevent_st* event) {
    if (event == nullptr) detail::raise(Errc::invalid_argument, "the event is null");
    return detail::with_event(memory, live_gpu_of(memory).event_after(event));
}

std::vector<Buffer> all_after_stream(std::span<const Buffer> memory, CUstream_st* stream) {
    std::vector<Buffer> all(memory.begin(), memory.end());
    std::map<const CudaGpu*, std::shared_ptr<const detail::GpuEvent>> events;
    for (Buffer& each : all) {
        if (cuda_gpu_of(each) == nullptr) continue;
        CudaGpu& gpu = live_gpu_of(each);
        if (!events.contains(&gpu)) events[&gpu] = gpu.event_after(stream);
        each = detail::with_event(each, events[&gpu]);
    }
    return all;
}

std::optional<int> device_of(const Buffer& memory) noexcept {
    const CudaGpu* const gpu = cuda_gpu_of(memory);
    return gpu != nullptr ? std::optional(gpu->index()) : std::nullopt;
}

const void* data(const Buffer& memory) { return address_of(memory, false); }

void* mutable_data(const Buffer& memory) { return address_of(memory, true); }

}  // namespace belay::cuda
