#include "drivers/cuda/device.hpp"

#include "base/failure.hpp"
#include "base/mapping.hpp"
#include "drivers/cuda/stream.hpp"
#include "runtime/background.hpp"

#include <locale>
#include <map>

namespace belay::detail::cuda {

namespace {

constexpr const char* copy_kernel_text =
#include "drivers/cuda/copy_kernel.ptx"
    ;

int device_at(int index) {
    int device = 0, count = 0;
    if (api().cuDeviceGet(&device, index) == Status::success) return device;
    check(api().cuDeviceGetCount(&count), "count the GPUs");
    raise(Errc::invalid_argument, "there is no GPU {}: CUDA sees {}", index, count);
}

int attribute_of(int index, DeviceAttribute attribute) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, attribute, device_at(index)), "describe a GPU");
    return value;
}

/// Returns zero for an address that CUDA does not know.
template <class T>
T attribute_of(VirtualAddress address, PointerAttribute attribute) {
    T value{};
    return api().cuPointerGetAttribute(&value, attribute, number_of(address)) == Status::success ? value
                                                                                                 : T{};
}

Gpu::NicAccess nic_access_of(int index) {
    if (attribute_of(index, DeviceAttribute::gpudirect_supported) == 0 &&
        attribute_of(index, DeviceAttribute::dma_buf_supported) == 0)
        return Gpu::NicAccess::none;
    if (attribute_of(index, DeviceAttribute::writes_ordering) >= writes_visible_to_owner)
        return Gpu::NicAccess::ordered;
    const bool flushes =
        (attribute_of(index, DeviceAttribute::flush_writes_options) & flush_option_host) != 0;
    return flushes ? Gpu::NicAccess::after_flush : Gpu::NicAccess::none;
}

/// Whether it came from cudaMalloc, and not from a pool or from cuMemMap.
bool is_ordinary(VirtualAddress address) {
    return attribute_of<unsigned>(address, PointerAttribute::is_legacy_ipc_capable) != 0;
}

class CudaEvent final : public GpuEvent {
public:
    CudaEvent(Context context, Stream stream) : context_(context) {
        const Current cuda(context_);
        check(cuda->cuEventCreate(&event_, event_disable_timing), "make an event");
        const Status status = cuda->cuEventRecord(event_, stream);
        if (status == Status::success) return;
        cuda->cuEventDestroy_v2(event_);
        if (status == Status::invalid_handle)
            raise(Errc::invalid_argument, "the stream is not of the GPU that has the memory");
        check(status, "record an event");
    }
    ~CudaEvent() override {
        if (!fork_guard_.inherited()) Current(context_)->cuEventDestroy_v2(event_);
    }

    bool has_passed() const override {
        const Status status = Current(context_)->cuEventQuery(event_);
        if (status != Status::not_ready) check(status, "finish the work that was to come first");
        return status == Status::success;
    }

private:
    ForkGuard fork_guard_;
    Context context_;
    Event event_ = nullptr;
};

using Physical = std::unique_ptr<Handle, Status (*)(Handle*)>;

Physical held(Handle& handle) {
    return {&handle,
            [](Handle* physical) { return api().cuMemRelease(*physical); }};  // NOLINT(*-non-const-*)
}

}  // namespace

// ---- Finding

CudaGpu& CudaGpu::at(int index) {
    struct Started : std::map<int, CudaGpu> {
        std::mutex mutex;
    };
    auto& started = process_wide<Started>();
    const std::lock_guard lock(started.mutex);
    return started.try_emplace(index, index).first->second;
}

belay::cuda::Device CudaGpu::describe(int index) {
    const int device = device_at(index);
    std::array<char, 256> name{}, pci_address{};
    std::size_t memory = 0;
    check(api().cuDeviceGetName(name.data(), name.size(), device), "name a GPU");
    check(api().cuDeviceGetPCIBusId(pci_address.data(), pci_address.size(), device), "locate a GPU");
    check(api().cuDeviceTotalMem_v2(&memory, device), "measure a GPU's memory");
    return {index,
            name.data(),
            pci_address.data(),
            memory,
            nic_access_of(index) != NicAccess::none,
            attribute_of(index, DeviceAttribute::dma_buf_supported) != 0};
}

CudaGpu& CudaGpu::having(MemoryRange memory) {
    if (attribute_of<unsigned>(memory.start, PointerAttribute::is_managed) != 0)
        raise(Errc::unsupported, "managed memory moves by itself, and cannot be adopted");
    if (attribute_of<unsigned>(memory.start, PointerAttribute::memory_type) != memory_type_device) {
        raise(Errc::invalid_argument, "{} is not device memory; host memory takes Buffer::adopt()",
              opaque_pointer(memory.start));
    }
    CudaGpu& gpu = at(attribute_of<int>(memory.start, PointerAttribute::device_ordinal));
    // A reserved range, such as an expandable segment of PyTorch, has many allocations end to end.
    const auto continues = [&gpu](VirtualAddress address) {
        return attribute_of<unsigned>(address, PointerAttribute::memory_type) == memory_type_device &&
               attribute_of<int>(address, PointerAttribute::device_ordinal) == gpu.index() &&
               !is_ordinary(address);
    };
    for (VirtualAddress end = gpu.allocation_at(memory.start).range.end();
         number_of(end) - number_of(memory.start) < memory.size; end = gpu.allocation_at(end).range.end()) {
        if (is_ordinary(memory.start) || !continues(end)) {
            raise(Errc::invalid_argument, "the allocation at {} ends after {} of the {} bytes",
                  opaque_pointer(memory.start), number_of(end) - number_of(memory.start), memory.size);
        }
    }
    return gpu;
}

// What would make a loop wait later, such as compiling the kernel, is done here.
CudaGpu::CudaGpu(int index) : Gpu(Vendor::nvidia, index, nic_access_of(index)) {
    check(api().cuDevicePrimaryCtxRetain(&context_, device_at(index)), "start a GPU");
    const Current cuda(context_);
    Module module = nullptr;
    check(cuda->cuModuleLoadData(&module, copy_kernel_text), "load Belay's kernel");
    check(cuda->cuModuleGetFunction(&copy_kernel_, module, "belay_copy"), "find Belay's kernel");
    take_chunk();
}

// CUDA writes the address in capitals.
std::string CudaGpu::sysfs_path() const {
    std::string path = "/sys/bus/pci/devices/" + describe(index()).pci_address;
    for (char& letter : path) letter = std::tolower(letter, std::locale::classic());
    return path;
}

// ---- Memory

std::shared_ptr<const MemoryRange> CudaGpu::allocate(std::size_t size) {
    const Current cuda(context_);
    Address start = 0;
    const std::size_t reserved = std::max<std::size_t>(size, 1);
    Status status = cuda->cuMemAlloc_v2(&start, reserved);
    if (status == Status::out_of_memory) {
        await_releases();
        status = cuda->cuMemAlloc_v2(&start, reserved);
    }
    check(status, fmt::format("allocate {} bytes on GPU {}", size, index()));
    auto memory = owning(start, size, [start](const Current& later) { later->cuMemFree_v2(start); });

    const OwnStream stream = open_stream();
    check(cuda->cuMemsetD8Async(start, 0, reserved, stream.get()), "zero memory");
    check(cuda->cuStreamSynchronize(stream.get()), "zero memory");
    return memory;
}

Bytes CudaGpu::allocate_pinned(std::size_t size) {
    void* start = nullptr;
    check(Current(context_)->cuMemHostAlloc(&start, size, host_alloc_portable | host_alloc_device_map),
          "pin host memory for staging");
    return {static_cast<std::byte*>(start), size};
}

std::shared_ptr<const MemoryRange> CudaGpu::owning(Address start, std::size_t size,
                                                   std::function<void(const Current&)> release) {
    return {new MemoryRange(VirtualAddress{start}, size),
            [this, release = std::move(release)](const MemoryRange* memory) mutable {
                delete memory;
                if (!inherited()) release_in_background(std::move(release));
            }};
}

void CudaGpu::release_in_background(std::function<void(const Current&)> release) noexcept {
    const auto job = [this, release = std::move(release)] {
        release(Current(context_));
        const std::lock_guard lock(releases_mutex_);
        if (--releases_pending_ == 0) released_.notify_all();
    };
    {
        const std::lock_guard lock(releases_mutex_);
        ++releases_pending_;
    }
    try {
        run_in_background(job);
    } catch (const Exception&) {
        job();  // With no thread to be had, this one has to wait.
    }
}

void CudaGpu::await_releases() {
    std::unique_lock lock(releases_mutex_);
    released_.wait(lock, [this] { return releases_pending_ == 0; });
}

// ---- Streams and events

CudaGpu::OwnStream CudaGpu::open_stream() {
    const Current cuda(context_);
    int least = 0, greatest = 0;
    Stream stream = nullptr;
    check(cuda->cuCtxGetStreamPriorityRange(&least, &greatest), "make a stream");
    check(cuda->cuStreamCreateWithPriority(&stream, stream_non_blocking, greatest), "make a stream");
    return {stream, cuda->cuStreamDestroy_v2};
}

std::unique_ptr<GpuStream> CudaGpu::make_stream() { return std::make_unique<CudaStream>(*this); }

std::shared_ptr<const GpuEvent> CudaGpu::event_after(Stream stream) {
    return std::make_shared<CudaEvent>(context_, stream);
}

// The user's event may be recorded again, so a stream that exists only for this takes over what it has now.
std::shared_ptr<const GpuEvent> CudaGpu::event_after(Event event) {
    const Current cuda(context_);
    const OwnStream stream = open_stream();
    check(cuda->cuStreamWaitEvent(stream.get(), event, 0), "wait for the event");
    return event_after(stream.get());
}

// ---- Other processes

GpuAllocation CudaGpu::allocation_at(VirtualAddress address) {
    const Current cuda(context_);
    Address start = 0;
    GpuAllocation allocation{};
    check(cuda->cuMemGetAddressRange_v2(&start, &allocation.range.size, number_of(address)),
          "find an allocation");
    check(cuda->cuPointerGetAttribute(&allocation.id, PointerAttribute::buffer_id, start),
          "identify an allocation");
    allocation.range.start = VirtualAddress{start};
    return allocation;
}

SharedAllocation CudaGpu::share(const GpuAllocation& allocation) {
    const Current cuda(context_);
    const VirtualAddress start = allocation.range.start;
    if (is_ordinary(start)) {
        IpcHandle handle{};
        check(cuda->cuIpcGetMemHandle(&handle, number_of(start)), "share an allocation");
        return {.handle = handle.bytes};
    }
    Handle handle = 0;
    check(cuda->cuMemRetainAllocationHandle(&handle, opaque_pointer(start)), "share memory of this kind");
    const Physical physical = held(handle);
    int fd = -1;
    check(cuda->cuMemExportToShareableHandle(&fd, handle, handle_type_descriptor, 0),
          "share memory that was not made to be shared by a descriptor");
    return {.file = Descriptor(fd)};
}

std::shared_ptr<const MemoryRange> CudaGpu::map(const SharedAllocation& shared, std::size_t size) {
    if (shared.file) return map_physical(shared.file, size);
    Address start = 0;
    const auto open = [&] {
        return Current(context_)->cuIpcOpenMemHandle_v2(&start, {shared.handle}, ipc_lazy_enable_peer_access);
    };
    Status status = open();
    if (status ==
        Status::already_mapped) {  // What the peer had at that address before is still being closed.
        await_releases();
        status = open();
    }
    check(status, "map the peer's memory");
    auto memory = owning(start, size, [start](const Current& later) { later->cuIpcCloseMemHandle(start); });
    // A copy past its end would fault, and that breaks the context for the whole process.
    if (number_of(allocation_at(memory->start).range.end()) - start < size)
        raise(Errc::protocol_error, "the peer's allocation is smaller than it says");
    return memory;
}

std::shared_ptr<const MemoryRange> CudaGpu::map_physical(const Descriptor& file, std::size_t size) {
    const Current cuda(context_);
    Handle handle = 0;
    check(cuda->cuMemImportFromShareableHandle(
              &handle, opaque_pointer(VirtualAddress{static_cast<std::uintptr_t>(file.get())}),
              handle_type_descriptor),
          "import the peer's memory");
    const Physical physical = held(handle);  // The mapping has a reference of its own.
    Address start = 0;
    check(cuda->cuMemAddressReserve(&start, size, 0, 0, 0), "reserve addresses");
    const Status mapped = cuda->cuMemMap(start, size, 0, handle, 0);
    auto memory = owning(start, size, [=](const Current& later) {
        if (mapped == Status::success) later->cuMemUnmap(start, size);
        later->cuMemAddressFree(start, size);
    });
    check(mapped, "map the peer's memory");
    const AccessDescription access{location_type_device, index(), access_read_write};
    check(cuda->cuMemSetAccess(start, size, &access, 1), "reach the peer's GPU");
    return memory;
}

// ---- NICs

DmaBuf CudaGpu::dma_buf(MemoryRange memory) noexcept {
    if (inherited()) return {};
    const std::size_t offset = number_of(memory.start) % page_size();
    int fd = -1;
    const Status status = Current(context_)->cuMemGetHandleForAddressRange(
        &fd, number_of(memory.start) - offset, round_up(offset + memory.size, page_size()),
        range_handle_type_dma_buf, 0);
    return {Descriptor(status == Status::success ? fd : -1), offset};
}

void CudaGpu::flush_nic_writes() {
    check(
        Current(context_)->cuFlushGPUDirectRDMAWrites(flush_target_current_context, writes_visible_to_owner),
        "make a NIC's writes visible");
}

}  // namespace belay::detail::cuda
