// Device addresses lie in a window that nothing may touch. The bytes are at the same offset in a second
// window, and belong to memory files, which is how another process maps them.
#include "gpu/stand_in/stand_in.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>

namespace belay::stand_in {

namespace {

constexpr std::size_t window_size = std::size_t{16} << 30;
constexpr std::size_t heap_size = std::size_t{1} << 42;
constexpr std::size_t page = 4096, granularity = std::size_t{2} << 20;

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

struct Physical {
    Physical(int file, int gpu, bool shareable) : file(file), gpu(gpu), shareable(shareable) {}
    Physical(const Physical&) = delete;
    Physical& operator=(const Physical&) = delete;
    ~Physical() { close(file); }

    int file, gpu;
    bool shareable;
};

struct Block {
    enum Kind { ordinary, managed, imported, mapped, pinned } kind;
    std::size_t size;
    int gpu;
    std::uint64_t id;
    off_t offset = 0;  ///< In the heap of the process that allocated it.
    pid_t exporter = 0;
    std::size_t opens = 1;
    bool accessible = true;
    std::shared_ptr<Physical> physical{};
    Address at_exporter = 0;
};

struct IpcContents {
    pid_t process;
    int heap;
    off_t offset;
    std::size_t size;
    Address address;
    std::array<std::byte, 32> unused;
};

struct Memory {
    std::shared_mutex mutex;
    Address window = 0;
    char* backing = nullptr;
    int heap = -1;
    off_t heap_used = 0;
    std::uint64_t last_id = 0;
    std::map<Address, std::size_t> reservations;
    std::map<Address, Block> blocks;
    std::multimap<Handle, std::shared_ptr<Physical>> handles;

    bool in_window(Address address) const { return address - window < window_size; }
    char* bytes_at(Address address) const {
        return in_window(address) ? backing + (address - window) : std::bit_cast<char*>(address);
    }
    std::pair<const Address, Block>* block_at(Address address) {
        const auto next = blocks.upper_bound(address);
        if (next == blocks.begin()) return nullptr;
        auto& entry = *std::prev(next);
        return address - entry.first < entry.second.size ? &entry : nullptr;
    }

    // The lowest place that fits is taken, so that freed addresses come back soon.
    Address reserve(std::size_t size, std::size_t unit) {
        Address start = round_up(window, unit);
        for (const auto& [taken, length] : reservations) {
            if (start + size <= taken) break;
            start = round_up(taken + length, unit);
        }
        if (size > window_size || !in_window(start + size)) return 0;
        reservations[start] = size;
        return start;
    }
    void map(Address start, int file, Block block) {
        if (mmap(bytes_at(start), block.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                 block.offset) == MAP_FAILED)
            objection("it cannot map its memory");
        block.id = ++last_id;
        blocks.emplace(start, std::move(block));
    }
    void unmap(Address start) {
        const auto block = blocks.extract(start);
        if (mmap(bytes_at(start), block.mapped().size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                 0) == MAP_FAILED)
            objection("it cannot unmap its memory");
    }
    bool reaches(Address start, std::size_t size) {
        auto* entry = block_at(start);
        for (Address end = 0; entry != nullptr && entry->second.accessible; entry = block_at(end)) {
            end = entry->first + entry->second.size;
            if (start + size <= end) return true;
            if (entry->second.kind != Block::mapped || reservations.contains(end)) break;
        }
        return false;
    }
    Handle handle_of(const std::shared_ptr<Physical>& physical) {
        return handles.emplace(std::bit_cast<Handle>(physical.get()), physical)->first;
    }
};

Memory& memory = *new Memory;

Status allocate(Address* start, std::size_t size, Block::Kind kind) {
    if (size == 0) return Status::invalid_value;
    const std::lock_guard lock(memory.mutex);
    *start = size <= window_size ? memory.reserve(size, page) : 0;
    if (*start == 0) return Status::out_of_memory;
    memory.map(*start, memory.heap, {kind, size, current_gpu(), 0, memory.heap_used});
    memory.heap_used += static_cast<off_t>(round_up(size, page));
    std::memset(memory.bytes_at(*start), 0xdd, std::min(size, page));  // CUDA's memory is not zeroed.
    return Status::success;
}

}  // namespace

void start_memory() {
    void* const both =
        mmap(nullptr, 2 * window_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    memory.heap = memfd_create("stand-in-heap", MFD_CLOEXEC);
    if (both == MAP_FAILED || ftruncate(memory.heap, heap_size) != 0)
        objection("it has no room for its memory");
    memory.window = std::bit_cast<Address>(both);
    memory.backing = static_cast<char*>(both) + window_size;
}

bool is_reachable(Address start, std::size_t size) {
    const std::shared_lock lock(memory.mutex);
    return memory.reaches(start, size);
}

void with_backing(Address to, Address from, std::size_t size,
                  const std::function<void(char*, const char*)>& work) {
    const std::shared_lock lock(memory.mutex);
    if (!memory.reaches(to, size) || !memory.reaches(from, size))
        objection("a queued copy has reached memory that is not there");
    work(memory.bytes_at(to), memory.bytes_at(from));
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {

/// How many allocations of other processes are mapped.
std::size_t stand_in_imports() {
    const std::shared_lock lock(memory.mutex);
    std::size_t count = 0;
    for (const auto& [start, block] : memory.blocks) count += block.exporter != 0 ? 1 : 0;
    return count;
}

// ---- Ordinary allocations

Status cuMemAlloc_v2(Address* start, std::size_t size) {
    BELAY_ENTER_CONTEXT();
    return allocate(start, size, Block::ordinary);
}

Status cuMemAllocManaged(Address* start, std::size_t size, unsigned /*flags*/) {
    BELAY_ENTER_CONTEXT();
    return allocate(start, size, Block::managed);
}

Status cuMemFree_v2(Address start) {
    BELAY_ENTER_CONTEXT();
    const std::lock_guard lock(memory.mutex);
    const auto entry = memory.blocks.find(start);
    if (entry == memory.blocks.end() || entry->second.kind > Block::managed)
        objection("that cannot be freed");
    fallocate(memory.heap, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, entry->second.offset,
              static_cast<off_t>(round_up(entry->second.size, page)));
    memory.unmap(start);
    memory.reservations.erase(start);
    return Status::success;
}

Status cuMemHostAlloc(void** start, std::size_t size, unsigned /*flags*/) {
    BELAY_ENTER_CONTEXT();
    *start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*start == MAP_FAILED) return Status::out_of_memory;
    const std::lock_guard lock(memory.mutex);
    memory.blocks.emplace(std::bit_cast<Address>(*start), Block{Block::pinned, size, current_gpu(), 0});
    return Status::success;
}

Status cuMemcpy(Address to, Address from, std::size_t size) {
    BELAY_ENTER_CONTEXT();
    const std::shared_lock lock(memory.mutex);
    for (const Address end : {to, from}) {
        if (memory.in_window(end) && !memory.reaches(end, size)) return Status::invalid_value;
    }
    std::memcpy(memory.bytes_at(to), memory.bytes_at(from), size);
    return Status::success;
}

Status cuMemGetAddressRange_v2(Address* start, std::size_t* size, Address address) {
    BELAY_ENTER_CONTEXT();
    const std::shared_lock lock(memory.mutex);
    const auto* entry = memory.block_at(address);
    if (entry == nullptr) return Status::not_found;
    *start = entry->first;
    *size = entry->second.size;
    return Status::success;
}

Status cuPointerGetAttribute(void* value, PointerAttribute attribute, Address address) {
    BELAY_ENTER();
    const std::shared_lock lock(memory.mutex);
    const auto* entry = memory.block_at(address);
    if (entry == nullptr) return Status::invalid_value;
    const Block& block = entry->second;
    const auto answer = [value](auto result) {
        std::memcpy(value, &result, sizeof result);
        return Status::success;
    };
    switch (attribute) {
        case PointerAttribute::memory_type:
            return answer(block.kind == Block::pinned ? 1U : memory_type_device);
        case PointerAttribute::buffer_id: return answer(block.id);
        case PointerAttribute::is_managed: return answer(block.kind == Block::managed ? 1U : 0U);
        case PointerAttribute::device_ordinal: return answer(block.gpu);
        case PointerAttribute::is_legacy_ipc_capable: return answer(block.kind == Block::ordinary ? 1U : 0U);
    }
    return Status::invalid_value;
}

// ---- Their handles

Status cuIpcGetMemHandle(IpcHandle* handle, Address address) {
    BELAY_ENTER_CONTEXT();
    const std::shared_lock lock(memory.mutex);
    const auto* entry = memory.block_at(address);
    if (entry == nullptr || entry->second.kind != Block::ordinary) return Status::invalid_value;
    *handle = std::bit_cast<IpcHandle>(
        IpcContents{getpid(), memory.heap, entry->second.offset, entry->second.size, entry->first, {}});
    return Status::success;
}

Status cuIpcOpenMemHandle_v2(Address* start, IpcHandle handle, unsigned /*flags*/) {
    BELAY_ENTER_CONTEXT();
    const auto theirs = std::bit_cast<IpcContents>(handle);
    if (theirs.process == getpid()) return Status::invalid_context;
    const std::lock_guard lock(memory.mutex);
    for (auto& [address, block] : memory.blocks) {
        if (block.kind != Block::imported || block.exporter != theirs.process ||
            block.at_exporter != theirs.address)
            continue;
        if (block.offset != theirs.offset) return Status::already_mapped;
        ++block.opens;
        *start = address;
        return Status::success;
    }
    const std::string path = "/proc/" + std::to_string(theirs.process) + "/fd/" + std::to_string(theirs.heap);
    const Physical heap(open(path.c_str(), O_RDWR | O_CLOEXEC), 0, false);
    *start = heap.file >= 0 ? memory.reserve(theirs.size, page) : 0;
    if (*start == 0) return Status::invalid_handle;
    memory.map(*start, heap.file,
               {Block::imported,
                theirs.size,
                current_gpu(),
                0,
                theirs.offset,
                theirs.process,
                1,
                true,
                {},
                theirs.address});
    return Status::success;
}

Status cuIpcCloseMemHandle(Address start) {
    BELAY_ENTER_CONTEXT();
    usleep(2000);  // The driver may wait for the GPU here.
    const std::lock_guard lock(memory.mutex);
    const auto entry = memory.blocks.find(start);
    if (entry == memory.blocks.end() || entry->second.kind != Block::imported) objection("that is not open");
    if (--entry->second.opens != 0) return Status::success;
    memory.unmap(start);
    memory.reservations.erase(start);
    return Status::success;
}

// ---- Virtual memory

/// The second word of the properties has the kinds of handle that the memory may be shared by.
Status cuMemCreate(Handle* handle, std::size_t size, const int* properties, std::uint64_t /*flags*/) {
    BELAY_ENTER();
    if (size == 0 || size % granularity != 0) return Status::invalid_value;
    const auto physical = std::make_shared<Physical>(memfd_create("stand-in", MFD_CLOEXEC), properties[3],
                                                     (properties[1] & handle_type_descriptor) != 0);
    if (ftruncate(physical->file, static_cast<off_t>(size)) != 0) return Status::out_of_memory;
    const std::lock_guard lock(memory.mutex);
    *handle = memory.handle_of(physical);
    return Status::success;
}

Status cuMemRetainAllocationHandle(Handle* handle, void* address) {
    BELAY_ENTER();
    const std::lock_guard lock(memory.mutex);
    const auto* entry = memory.block_at(std::bit_cast<Address>(address));
    if (entry == nullptr || entry->second.kind != Block::mapped) return Status::invalid_value;
    *handle = memory.handle_of(entry->second.physical);
    return Status::success;
}

Status cuMemRelease(Handle handle) {
    BELAY_ENTER();
    const std::lock_guard lock(memory.mutex);
    if (memory.handles.extract(handle).empty()) objection("a handle is released twice");
    return Status::success;
}

Status cuMemExportToShareableHandle(void* file, Handle handle, int type, std::uint64_t /*flags*/) {
    BELAY_ENTER();
    const std::shared_lock lock(memory.mutex);
    const auto entry = memory.handles.find(handle);
    if (entry == memory.handles.end() || type != handle_type_descriptor || !entry->second->shareable)
        return Status::invalid_value;
    *static_cast<int*>(file) = fcntl(entry->second->file, F_DUPFD_CLOEXEC, 0);
    return *static_cast<int*>(file) >= 0 ? Status::success : Status::out_of_memory;
}

Status cuMemImportFromShareableHandle(Handle* handle, void* file, int type) {
    BELAY_ENTER();
    const int own = fcntl(static_cast<int>(std::bit_cast<Address>(file)), F_DUPFD_CLOEXEC, 0);
    const auto physical = std::make_shared<Physical>(own, -1, false);
    if (own < 0 || type != handle_type_descriptor) return Status::invalid_value;
    const std::lock_guard lock(memory.mutex);
    *handle = memory.handle_of(physical);
    return Status::success;
}

Status cuMemAddressReserve(Address* start, std::size_t size, std::size_t /*alignment*/, Address /*hint*/,
                           std::uint64_t /*flags*/) {
    BELAY_ENTER();
    if (size == 0 || size % page != 0) return Status::invalid_value;
    const std::lock_guard lock(memory.mutex);
    *start = memory.reserve(size, granularity);
    return *start != 0 ? Status::success : Status::out_of_memory;
}

Status cuMemAddressFree(Address start, std::size_t size) {
    BELAY_ENTER();
    const std::lock_guard lock(memory.mutex);
    const auto reservation = memory.reservations.extract(start);
    if (reservation.empty() || reservation.mapped() != size || memory.block_at(start) != nullptr)
        objection("that is no reservation, or is still mapped");
    return Status::success;
}

Status cuMemMap(Address start, std::size_t size, std::size_t offset, Handle handle, std::uint64_t /*flags*/) {
    BELAY_ENTER();
    const std::lock_guard lock(memory.mutex);
    const auto entry = memory.handles.find(handle);
    if (entry == memory.handles.end() || offset != 0 || (start | size) % granularity != 0 ||
        memory.block_at(start) != nullptr ||
        lseek(entry->second->file, 0, SEEK_END) < static_cast<off_t>(size))
        return Status::invalid_value;
    const std::shared_ptr<Physical>& physical = entry->second;
    memory.map(start, physical->file,
               {Block::mapped, size, physical->gpu, 0, 0, physical->gpu < 0 ? -1 : 0, 1, false, physical});
    return Status::success;
}

Status cuMemUnmap(Address start, std::size_t size) {
    BELAY_ENTER();
    const std::lock_guard lock(memory.mutex);
    const auto entry = memory.blocks.find(start);
    if (entry == memory.blocks.end() || entry->second.kind != Block::mapped || entry->second.size != size)
        objection("that is not one whole mapping");
    memory.unmap(start);
    return Status::success;
}

Status cuMemSetAccess(Address start, std::size_t size, const AccessDescription* access, std::size_t count) {
    BELAY_ENTER();
    if (count != 1 || access->location_type != location_type_device || access->flags != access_read_write)
        return Status::invalid_value;
    const std::lock_guard lock(memory.mutex);
    for (Address next = start; next < start + size;) {
        auto* entry = memory.block_at(next);
        if (entry == nullptr) return Status::invalid_value;
        entry->second.accessible = true;
        next += entry->second.size;
    }
    return Status::success;
}

/// The file holds the address of the bytes, for tests/profiles/verbs to register in their place.
Status cuMemGetHandleForAddressRange(void* file, Address start, std::size_t size, int type,
                                     std::uint64_t /*flags*/) {
    BELAY_ENTER_CONTEXT();
    const std::shared_lock lock(memory.mutex);
    if (type != range_handle_type_dma_buf || size == 0 || (start | size) % page != 0 ||
        !memory.reaches(start, size - page + 1))
        return Status::invalid_value;
    const int made = *static_cast<int*>(file) = memfd_create("stand-in-dma-buf", MFD_CLOEXEC);
    const std::array<std::uint64_t, 2> contents{std::bit_cast<Address>(memory.bytes_at(start)), size};
    return write(made, contents.data(), sizeof contents) > 0 ? Status::success : Status::out_of_memory;
}

/// What nvidia-peermem tells the kernel: where the bytes of an address are.
void* stand_in_backing(void* address) { return memory.bytes_at(std::bit_cast<Address>(address)); }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace belay::stand_in
