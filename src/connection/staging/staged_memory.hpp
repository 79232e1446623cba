#pragma once

#include "connection/scatter.hpp"
#include "connection/staging/stager.hpp"
#include "gpu/producers.hpp"

namespace belay::detail {

/// The memory of an operation or a lease that has a part on a GPU. Its user holds the memory, and must keep
/// both it and this object until let_go() returns true: rule G3.
class StagedMemory : Immovable {
public:
    /// The offsets of a Scatter count from `start`. `on_progress` is scheduled when the producers or a batch
    /// of copies are over.
    StagedMemory(Context& context, VirtualAddress start, Runnable& on_progress);
    /// Call it for each buffer, before anything else.
    void add(const Buffer& buffer);

    Context& context() const noexcept { return context_; }
    /// Whether the memory may be touched yet.
    bool produced() const noexcept { return producers_.finished(); }
    /// Null unless a producer or a copy has failed. What has been moved since then is worthless.
    const Error* error() const noexcept;

    /// Returns pinned memory for the bytes that are bound for `place`. It is empty after an error.
    Bytes room_for(const Scatter& place) noexcept;
    /// Moves the first `size` bytes of that room to `place`, by the next Stager::flush().
    void upload_room(Scatter& place, std::size_t size) noexcept;
    /// Does both, for bytes that are in ordinary memory.
    void upload(Scatter& place, ConstBytes bytes) noexcept;
    /// Has the next bytes of `place`, up to `most`, moved to pinned memory by the next Stager::flush().
    Pinned download(Scatter& place, std::size_t most) noexcept;

    /// Whether a kernel sees what a NIC has written only after flush_nic_writes().
    bool needs_nic_flush() const noexcept;
    void flush_nic_writes() noexcept;

    /// Starts the copies that are waiting for a flush, and returns whether all are over.
    bool let_go() noexcept;
    void stop_awaiting_producers() noexcept { producers_.stop(); }

private:
    friend class Stager;
    enum class Direction { to_gpu, from_gpu };

    Pinned move(Direction direction, Scatter& place, std::size_t most) noexcept;
    Region& region_at(VirtualAddress address) noexcept;
    void on_batch_started() noexcept { ++batches_; }
    void on_batch_done(const Result<void>& result) noexcept;
    void fail(const Error& cause) noexcept;

    Context& context_;
    Stager& stager_;
    VirtualAddress start_;
    Runnable& on_progress_;
    Producers producers_;
    std::map<VirtualAddress, Region*> regions_;  // By their end.
    const Region* last_region_ = nullptr;
    Gpu* gpu_ = nullptr;  // Any one of those that have a part.
    Bytes room_;
    std::size_t batches_ = 0;
    std::optional<Error> error_;
};

}  // namespace belay::detail
