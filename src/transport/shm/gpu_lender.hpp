#pragma once

#include "gpu/copy_queue.hpp"
#include "transport/shm/gpu_ring.hpp"

namespace belay::detail::shm {

/// The end of a GpuRing that has the leases, and whose GPU copies. It checks every request.
class GpuLender final : Poller {
public:
    /// Makes the ring, and sends it to the peer. Throws `unsupported`.
    GpuLender(Loop& loop, const Channel& channel);

    std::unique_ptr<ExportedKey> export_key(Gpu& gpu, MemoryRange memory, Access access);
    /// `file` is of the request at `position`. It is empty if descriptors have run out.
    void on_file(std::uint64_t position, Descriptor file);
    void wake() noexcept;
    bool quiesce() noexcept;

private:
    class Key;
    using Mapped = std::shared_ptr<const MemoryRange>;
    /// An allocation of the borrower's.
    struct Import {
        VirtualAddress start;  ///< In the borrower.
        Mapped here;
    };
    using Imports = std::map<VirtualAddress, Import>;  ///< By their end in the borrower.
    struct KnownGpu {
        Gpu* gpu = nullptr;
        Imports imports;
    };

    std::size_t poll() override;
    bool arm() override;
    bool can_take() const noexcept;
    void finish(std::uint64_t position, GpuRequest::State outcome) noexcept;

    void serve(const GpuRequest::Head& head, std::span<const Extent> extents);
    GpuRequest::State gather(const GpuRequest::Head& head, std::span<const Extent> extents);
    void start_batch() noexcept;
    void map(KnownGpu& known, const GpuRequest::Head& head, MemoryRange theirs);
    void on_mapped(KnownGpu& known, MemoryRange theirs, std::uint64_t position, const Result<Mapped>& mapped);
    void unmap(Imports& imports, VirtualAddress start) noexcept;

    Loop& loop_;
    const Channel& channel_;
    Mapping memory_;
    GpuRing* ring_ = nullptr;
    std::uint64_t next_ = 0;
    std::size_t queued_ = 0;  // The requests that have been taken, and not finished.
    bool stopped_ = false;

    std::map<std::uint64_t, Key*> keys_;  // The open ones, by their tickets.
    std::uint64_t last_ticket_ = 0;
    std::map<std::uint32_t, KnownGpu> gpus_;
    std::map<std::uint64_t, Descriptor> files_;
    // Keys and mappings may outlive this object, and find that out by this.
    std::shared_ptr<GpuLender*> self_ = std::make_shared<GpuLender*>(this);

    CopyQueue queue_;
    // The requests before `next_` whose copies have yet to be started.
    Key* batch_key_ = nullptr;
    std::uint64_t batch_start_ = 0, batch_end_ = 0;
    std::vector<GpuCopy> copies_;
};

}  // namespace belay::detail::shm
