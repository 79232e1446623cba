#pragma once

#include <belay/detail/memory_range.hpp>
#include <belay/detail/ref.hpp>
#include <belay/error.hpp>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

#include <atomic>
#include <cstdint>
#include <memory>

namespace belay::detail {

class Gpu;

/// A Region's registration with one device. It is destroyed before the memory is released.
class BELAY_API Registration : Immovable {
public:
    /// `domain` identifies the device, and must outlive the registration.
    explicit Registration(const void* domain) noexcept : domain_(domain) {}
    virtual ~Registration() = default;

private:
    friend class Region;

    const void* domain_;
    Registration* next_ = nullptr;
};

/// A memory file that another process can map. Its id is never used again.
struct SharedFile {
    Descriptor descriptor;
    std::uint64_t id;
};

/// Memory that is registered as one piece: a slab of the pool, or what a user adopted. Thread-safe.
class BELAY_API Region : Immovable {
public:
    /// Memory that the library has mapped.
    Region(MemoryRange range, std::shared_ptr<const SharedFile> file) noexcept
        : range_(range), file_(std::move(file)) {}
    /// Memory that a user has adopted, or that is on a GPU.
    Region(MemoryRange range, Gpu* gpu, bool writable) noexcept;
    ~Region();

    MemoryRange range() const noexcept { return range_; }
    /// Null for host memory. Otherwise the processor must never touch it.
    Gpu* gpu() const noexcept { return gpu_; }
    bool writable() const noexcept { return writable_; }
    /// Whether it is writable host memory that cannot shrink, which suits every use.
    bool ordinary() const noexcept { return ordinary_; }
    /// Whether it may be a mapped file, which anyone could truncate.
    bool may_shrink() const noexcept { return may_shrink_.load(std::memory_order_relaxed); }
    /// Whether the processor can touch `part` without SIGBUS.
    bool backs(MemoryRange part) noexcept { return !may_shrink() || probe(part); }
    /// Null unless the region is the whole of a memory file.
    const std::shared_ptr<const SharedFile>& file() const noexcept { return file_; }

    /// Gives the processor `part` of the region. Throws `unsupported` for device memory.
    Bytes host_bytes(MemoryRange part) const {
        if (gpu_ != nullptr) raise(Errc::unsupported, "this needs host memory, and the Buffer is on a GPU");
        return {static_cast<std::byte*>(opaque_pointer(part.start)), part.size};
    }

    Registration* find(const void* domain) const noexcept {
        Registration* entry = registrations_.load(std::memory_order_acquire);
        while (entry != nullptr && entry->domain_ != domain) entry = entry->next_;
        return entry;
    }
    /// Two threads that race may each attach a registration for the same domain. Both stay valid.
    Registration& attach(std::unique_ptr<Registration> registration) noexcept;

private:
    bool probe(MemoryRange part) noexcept;

    MemoryRange range_;
    Gpu* gpu_ = nullptr;
    bool writable_ = true;
    bool ordinary_ = true;
    std::atomic<bool> may_shrink_{false};
    std::atomic<std::uint32_t> probes_{0};
    std::shared_ptr<const SharedFile> file_;
    std::atomic<Registration*> registrations_{nullptr};
};

}  // namespace belay::detail
