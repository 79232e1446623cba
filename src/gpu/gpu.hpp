// What the library needs of a GPU. A vendor's driver implements it, in a folder of `drivers`.
#pragma once

#include <belay/detail/memory_range.hpp>
#include <belay/detail/ref.hpp>
#include <belay/result.hpp>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace belay::detail {

/// Either end may be pinned host memory.
struct GpuCopy {
    VirtualAddress to, from;
    std::size_t size;
};

/// Performs batches of copies in order. The copies of one batch are unordered.
class GpuStream : Immovable {
public:
    virtual ~GpuStream() = default;

    /// If this fails, take_finished() says so once the copies that were queued are over.
    virtual void start(std::span<const GpuCopy> copies) noexcept = 0;
    /// Takes the oldest batch if the GPU has let go of its memory. Only with `wait` does it block.
    virtual std::optional<Result<void>> take_finished(bool wait) noexcept = 0;
};

/// A point in a stream of the user's. Thread-safe.
class GpuEvent : Immovable {
public:
    virtual ~GpuEvent() = default;

    /// Throws if the work before it has failed.
    virtual bool has_passed() const = 0;
};

/// Memory that the driver allocated in one piece. It is what processes can share.
struct GpuAllocation {
    MemoryRange range;
    std::uint64_t id;  ///< A later allocation at the same address has another.
};

/// What another process needs to map an allocation.
struct SharedAllocation {
    std::array<std::byte, 64> handle{};
    Descriptor file{};  ///< If it is set, it takes the place of the handle.
};

struct DmaBuf {
    Descriptor file;     ///< It is empty if the memory cannot be a dma-buf.
    std::size_t offset;  ///< Where the memory starts in it.
};

/// One GPU. It is thread-safe, and lasts as long as the process. Its functions throw on failure.
class Gpu : Immovable {
public:
    /// For the libraries that have to be told whose memory they register.
    enum class Vendor { nvidia };
    enum class NicAccess {
        none,
        ordered,      ///< A kernel that is launched after a NIC's write sees the bytes.
        after_flush,  ///< It does so only after flush_nic_writes().
    };
    /// Pinned host memory, which any GPU of the vendor can reach. The last copy gives it back.
    using Chunk = std::shared_ptr<std::byte>;
    static constexpr std::size_t chunk_size = mebibyte;

    Vendor vendor() const noexcept { return vendor_; }
    int index() const noexcept { return index_; }
    /// True in a forked child, which must not call the driver.
    bool inherited() const noexcept { return fork_guard_.inherited(); }

    // Copying.

    /// A stream that is idle can be given back, as making one is slow.
    std::unique_ptr<GpuStream> take_stream();
    void keep_stream(std::unique_ptr<GpuStream> stream) noexcept;
    Chunk take_chunk();

    // Sharing with other processes.

    virtual GpuAllocation allocation_at(VirtualAddress address) = 0;
    virtual SharedAllocation share(const GpuAllocation& allocation) = 0;
    /// Maps `size` bytes of another process for as long as the result lives. It blocks.
    virtual std::shared_ptr<const MemoryRange> map(const SharedAllocation& shared, std::size_t size) = 0;

    // Sharing with NICs.

    NicAccess nic_access() const noexcept { return nic_access_; }
    /// Returns its folder in sysfs, which tells how far a NIC is from it.
    virtual std::string sysfs_path() const { return {}; }
    virtual DmaBuf dma_buf(MemoryRange memory) noexcept = 0;
    virtual void flush_nic_writes() = 0;

protected:
    Gpu(Vendor vendor, int index, NicAccess nic_access) noexcept
        : vendor_(vendor), index_(index), nic_access_(nic_access) {}
    ~Gpu() = default;

private:
    virtual std::unique_ptr<GpuStream> make_stream() = 0;
    /// The memory is never freed, because that would wait for all of the GPU's work.
    virtual Bytes allocate_pinned(std::size_t size) = 0;

    ForkGuard fork_guard_;
    Vendor vendor_;
    int index_;
    NicAccess nic_access_;
    std::mutex mutex_;
    std::vector<std::unique_ptr<GpuStream>> idle_streams_;
    std::vector<std::byte*> free_chunks_;
};

}  // namespace belay::detail
