// Buffers in the memory of NVIDIA GPUs. Nothing of CUDA is needed to build with this header: the driver's
// library is loaded on first use. docs/gpu.md tells which path the bytes take on each transport.
#pragma once

#include <belay/buffer.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
struct CUevent_st;   ///< What CUevent and cudaEvent_t point to.
struct CUstream_st;  ///< What CUstream and cudaStream_t point to.
// NOLINTEND(readability-identifier-naming)

/// Any thread may call these. The first call for a GPU blocks while the driver starts.
/// Besides the errors listed, any that needs the driver throws `unsupported` without one, or `device_error`.
namespace belay::cuda {

/// A GPU that this process can see.
struct Device {
    int index;                ///< As CUDA counts them.
    std::string name;         ///< The model.
    std::string pci_address;  ///< As in "0000:1B:00.0".
    std::size_t memory;       ///< In bytes.
    bool gpudirect;           ///< Whether an RDMA device may reach its memory.
    bool dma_buf;             ///< Whether that works without the module nvidia-peermem.
};

/// Lists the GPUs. It makes no context on them.
BELAY_API std::vector<Device> devices();

/// Returns zeroed memory of a GPU. It is freed once no handle, operation or lease has it.
/// There is no pool behind this, so allocate much at once, and slice it.
/// Errors: out_of_memory; invalid_argument if there is no such GPU.
BELAY_API Buffer allocate(std::size_t size, int device = 0);

/// As Buffer::adopt(), for device memory, such as the storage of a tensor. No bytes give a host Buffer.
/// Errors: invalid_argument unless it is all device memory of one allocation or one reserved range;
/// unsupported for managed memory.
BELAY_API Buffer adopt(void* address, std::size_t size, std::shared_ptr<void> owner);

/// Returns the same memory. Whatever is done with the result, or with a slice of it, starts after the work
/// that is on `stream` now. Null is the default stream. Nothing blocks meanwhile.
/// Errors: invalid_argument for host memory, or for a stream of another GPU.
BELAY_API Buffer after_stream(const Buffer& memory, CUstream_st* stream);
/// As after_stream(), for the work that `event` has captured now. It may be reused or destroyed at once.
BELAY_API Buffer after_event(const Buffer& memory, CUevent_st* event);

/// As after_stream() for each that is on a GPU, at the cost of one. Those in host memory stay as they are.
BELAY_API std::vector<Buffer> all_after_stream(std::span<const Buffer> memory, CUstream_st* stream);

/// The index of the GPU that has the memory, or none for host memory or an empty handle.
BELAY_API std::optional<int> device_of(const Buffer& memory) noexcept;

/// The address, for a kernel that reads the memory. It is checked when it is taken, and not afterwards.
/// Errors: buffer_busy if abandoned work may write the memory; invalid_argument for host memory.
BELAY_API const void* data(const Buffer& memory);
/// As data(), for writing.
/// Errors: buffer_busy if abandoned work may touch the memory at all.
BELAY_API void* mutable_data(const Buffer& memory);

}  // namespace belay::cuda
