#pragma once

#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

#include <atomic>
#include <cstdint>
#include <memory>

namespace belay::detail {

/// What a device keeps about a Region. It is destroyed before the memory is released.
class BELAY_API Registration : Pinned {
public:
    /// `domain` identifies the device, and must exist for as long as this does.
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
class BELAY_API Region : Pinned {
public:
    Region(Bytes bytes, bool writable, std::shared_ptr<const SharedFile> file = {}) noexcept
        : bytes_(bytes), writable_(writable), file_(std::move(file)) {}
    ~Region();

    Bytes bytes() const noexcept { return bytes_; }
    bool writable() const noexcept { return writable_; }
    /// Null unless the memory is all of such a file.
    const std::shared_ptr<const SharedFile>& file() const noexcept { return file_; }

    Registration* find(const void* domain) const noexcept {
        Registration* entry = registrations_.load(std::memory_order_acquire);
        while (entry != nullptr && entry->domain_ != domain) entry = entry->next_;
        return entry;
    }
    /// Two threads that race may each attach one for the same domain; both stay valid.
    Registration& attach(std::unique_ptr<Registration> registration) noexcept;

private:
    Bytes bytes_;
    bool writable_;
    std::shared_ptr<const SharedFile> file_;
    std::atomic<Registration*> registrations_{nullptr};
};

}  // namespace belay::detail
