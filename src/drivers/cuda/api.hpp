// The part of CUDA's driver API that Belay calls, declared here so that no toolkit is needed to build.
// tests/gpu/api_check.cpp compares it with cuda.h wherever that is installed.
#pragma once

#include <belay/cuda.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

namespace belay::detail::cuda {

using Address = std::uint64_t;
using Handle = std::uint64_t;  ///< Of physical memory.
using Context = void*;
using Stream = CUstream_st*;
using Event = CUevent_st*;
using Module = void*;
using Function = void*;

enum class Status : int {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    invalid_device = 101,
    invalid_context = 201,
    already_mapped = 208,
    invalid_handle = 400,
    not_found = 500,
    not_ready = 600,
    illegal_address = 700,
    not_supported = 801,
};

enum class DeviceAttribute : int {
    gpudirect_supported = 116,
    flush_writes_options = 117,
    writes_ordering = 118,
    dma_buf_supported = 124,
};

enum class PointerAttribute : int {
    memory_type = 2,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    is_legacy_ipc_capable = 10,
};

constexpr unsigned memory_type_device = 2;
constexpr unsigned stream_non_blocking = 1;
constexpr unsigned event_disable_timing = 2;
constexpr unsigned host_alloc_portable = 1, host_alloc_device_map = 2;
constexpr unsigned ipc_lazy_enable_peer_access = 1;
constexpr int capture_mode_relaxed = 2;
constexpr int handle_type_descriptor = 1;
constexpr int range_handle_type_dma_buf = 1;
constexpr int flush_option_host = 1, flush_target_current_context = 0;
constexpr int writes_visible_to_owner = 100;
constexpr int location_type_device = 1, access_read_write = 3;

struct IpcHandle {
    std::array<std::byte, 64> bytes;
};

struct AccessDescription {
    int location_type, device, flags;
};

/// Calls X with each function's exported name, and the types of its parameters. All are in CUDA 11.7.
#define BELAY_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, unsigned)                                                                               \
    X(cuGetErrorString, Status, const char**)                                                         \
    X(cuDeviceGetCount, int*)                                                                         \
    X(cuDeviceGet, int*, int)                                                                         \
    X(cuDeviceGetName, char*, int, int)                                                               \
    X(cuDeviceGetPCIBusId, char*, int, int)                                                           \
    X(cuDeviceTotalMem_v2, std::size_t*, int)                                                         \
    X(cuDeviceGetAttribute, int*, DeviceAttribute, int)                                               \
    X(cuDevicePrimaryCtxRetain, Context*, int)                                                        \
    X(cuCtxPushCurrent_v2, Context)                                                                   \
    X(cuCtxPopCurrent_v2, Context*)                                                                   \
    X(cuCtxGetStreamPriorityRange, int*, int*)                                                        \
    X(cuThreadExchangeStreamCaptureMode, int*)                                                        \
    X(cuMemAlloc_v2, Address*, std::size_t)                                                           \
    X(cuMemFree_v2, Address)                                                                          \
    X(cuMemHostAlloc, void**, std::size_t, unsigned)                                                  \
    X(cuMemGetAddressRange_v2, Address*, std::size_t*, Address)                                       \
    X(cuPointerGetAttribute, void*, PointerAttribute, Address)                                        \
    X(cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)                                   \
    X(cuMemcpyAsync, Address, Address, std::size_t, Stream)                                           \
    X(cuStreamCreateWithPriority, Stream*, unsigned, int)                                             \
    X(cuStreamDestroy_v2, Stream)                                                                     \
    X(cuStreamSynchronize, Stream)                                                                    \
    X(cuStreamWaitEvent, Stream, Event, unsigned)                                                     \
    X(cuEventCreate, Event*, unsigned)                                                                \
    X(cuEventDestroy_v2, Event)                                                                       \
    X(cuEventRecord, Event, Stream)                                                                   \
    X(cuEventQuery, Event)                                                                            \
    X(cuEventSynchronize, Event)                                                                      \
    X(cuModuleLoadData, Module*, const void*)                                                         \
    X(cuModuleGetFunction, Function*, Module, const char*)                                            \
    X(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      Stream, void**, void**)                                                                         \
    X(cuIpcGetMemHandle, IpcHandle*, Address)                                                         \
    X(cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                                           \
    X(cuIpcCloseMemHandle, Address)                                                                   \
    X(cuMemRetainAllocationHandle, Handle*, void*)                                                    \
    X(cuMemRelease, Handle)                                                                           \
    X(cuMemExportToShareableHandle, void*, Handle, int, std::uint64_t)                                \
    X(cuMemImportFromShareableHandle, Handle*, void*, int)                                            \
    X(cuMemAddressReserve, Address*, std::size_t, std::size_t, Address, std::uint64_t)                \
    X(cuMemAddressFree, Address, std::size_t)                                                         \
    X(cuMemMap, Address, std::size_t, std::size_t, Handle, std::uint64_t)                             \
    X(cuMemUnmap, Address, std::size_t)                                                               \
    X(cuMemSetAccess, Address, std::size_t, const AccessDescription*, std::size_t)                    \
    X(cuMemGetHandleForAddressRange, void*, Address, std::size_t, int, std::uint64_t)                 \
    X(cuFlushGPUDirectRDMAWrites, int, int)

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and types.
#define BELAY_CUDA_MEMBER(name, ...) Status (*name)(__VA_ARGS__);
    BELAY_CUDA_FUNCTIONS(BELAY_CUDA_MEMBER)
#undef BELAY_CUDA_MEMBER
};

}  // namespace belay::detail::cuda
