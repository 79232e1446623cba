// Holds Belay's declarations of the driver's API to CUDA's own header. It passes by compiling.
#include "drivers/cuda/api.hpp"

#include <cuda.h>

#include <type_traits>

namespace belay::detail::cuda {
namespace {

// Whether two types are passed alike, and two pointers lead to things of one size.
// NOLINTBEGIN(bugprone-sizeof-expression): the size of a pointer is meant too.
template <class Ours, class Theirs>
constexpr bool alike() {
    using OurTarget = std::remove_pointer_t<Ours>;
    using TheirTarget = std::remove_pointer_t<Theirs>;
    if constexpr (std::is_pointer_v<Ours> && requires { sizeof(OurTarget) + sizeof(TheirTarget); }) {
        return std::is_pointer_v<Theirs> && alike<OurTarget, TheirTarget>();
    } else {
        return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
    }
}
// NOLINTEND(bugprone-sizeof-expression)

template <class... Ours, class... Theirs>
constexpr bool same_signature(Status (* /*ours*/)(Ours...), CUresult (* /*theirs*/)(Theirs...)) {
    return (alike<Ours, Theirs>() && ...);
}

#define BELAY_COMPARE(name, ...) static_assert(same_signature(decltype(Api::name){}, decltype(&::name){}));
BELAY_CUDA_FUNCTIONS(BELAY_COMPARE)

constexpr bool equal(auto ours, auto theirs) { return static_cast<int>(ours) == static_cast<int>(theirs); }

static_assert(equal(Status::success, CUDA_SUCCESS));
static_assert(equal(Status::invalid_value, CUDA_ERROR_INVALID_VALUE));
static_assert(equal(Status::out_of_memory, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(equal(Status::not_initialized, CUDA_ERROR_NOT_INITIALIZED));
static_assert(equal(Status::invalid_device, CUDA_ERROR_INVALID_DEVICE));
static_assert(equal(Status::invalid_context, CUDA_ERROR_INVALID_CONTEXT));
static_assert(equal(Status::already_mapped, CUDA_ERROR_ALREADY_MAPPED));
static_assert(equal(Status::invalid_handle, CUDA_ERROR_INVALID_HANDLE));
static_assert(equal(Status::not_found, CUDA_ERROR_NOT_FOUND));
static_assert(equal(Status::not_ready, CUDA_ERROR_NOT_READY));
static_assert(equal(Status::illegal_address, CUDA_ERROR_ILLEGAL_ADDRESS));
static_assert(equal(Status::not_supported, CUDA_ERROR_NOT_SUPPORTED));
static_assert(equal(DeviceAttribute::gpudirect_supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED));
static_assert(equal(DeviceAttribute::flush_writes_options,
                    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS));
static_assert(equal(DeviceAttribute::writes_ordering, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING));
static_assert(equal(DeviceAttribute::dma_buf_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED));
static_assert(equal(PointerAttribute::memory_type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE));
static_assert(equal(PointerAttribute::buffer_id, CU_POINTER_ATTRIBUTE_BUFFER_ID));
static_assert(equal(PointerAttribute::is_managed, CU_POINTER_ATTRIBUTE_IS_MANAGED));
static_assert(equal(PointerAttribute::device_ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL));
static_assert(equal(PointerAttribute::is_legacy_ipc_capable,
                    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE));
static_assert(equal(memory_type_device, CU_MEMORYTYPE_DEVICE));
static_assert(equal(stream_non_blocking, CU_STREAM_NON_BLOCKING));
static_assert(equal(event_disable_timing, CU_EVENT_DISABLE_TIMING));
static_assert(equal(host_alloc_portable, CU_MEMHOSTALLOC_PORTABLE));
static_assert(equal(host_alloc_device_map, CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(equal(ipc_lazy_enable_peer_access, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
static_assert(equal(capture_mode_relaxed, CU_STREAM_CAPTURE_MODE_RELAXED));
static_assert(equal(handle_type_descriptor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
static_assert(equal(range_handle_type_dma_buf, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD));
static_assert(equal(flush_option_host, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST));
static_assert(equal(flush_target_current_context, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX));
static_assert(equal(writes_visible_to_owner, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER));
static_assert(equal(writes_visible_to_owner, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER));
static_assert(equal(location_type_device, CU_MEM_LOCATION_TYPE_DEVICE));
static_assert(equal(access_read_write, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
static_assert(offsetof(AccessDescription, flags) == offsetof(CUmemAccessDesc, flags));

// The tests write the properties of an allocation as eight words.
static_assert(sizeof(CUmemAllocationProp) == 8 * sizeof(int) && equal(1, CU_MEM_ALLOCATION_TYPE_PINNED));
static_assert(offsetof(CUmemAllocationProp, requestedHandleTypes) == sizeof(int));
static_assert(offsetof(CUmemAllocationProp, location) == 2 * sizeof(int));
static_assert(offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable) == (6 * sizeof(int)) + 1);

}  // namespace
}  // namespace belay::detail::cuda
