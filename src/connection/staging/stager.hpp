#pragma once

#include "gpu/copy_queue.hpp"
#include "gpu/pinned_arena.hpp"

namespace belay::detail {

class Context;
class StagedMemory;

/// A connection's copies between GPUs and pinned host memory, which is as near to a GPU as frames can get.
/// It gathers them into batches. Those take effect in order, and the connection is pumped after each.
class Stager : public ListNode<Stager> {
public:
    /// Counts the batches that have been started.
    using Ticket = std::uint64_t;

    explicit Stager(Context& context) noexcept;

    /// The copies of one batch must not overlap, so flush() has to come between two operations.
    void add(StagedMemory& memory, Gpu& gpu, const GpuCopy& copy, const Gpu::Chunk& chunk, bool joins_last);
    /// Starts the copies that have been gathered.
    Ticket flush() noexcept;
    bool reached(Ticket ticket) const noexcept { return finished_ >= ticket; }
    /// Flushes, and adds a batch in which the loop calls `function`.
    void then(std::function<void()> function) noexcept;
    /// Frames never wait at the receiver, so the loop has to if the GPU falls far behind the network.
    void let_gpu_catch_up() noexcept;
    bool gathering_for(const StagedMemory& memory) const noexcept { return memory_ == &memory; }
    bool idle() const noexcept { return !busy_; }

    PinnedArena arena;

private:
    void stay_alive() noexcept;
    void on_batch_done() noexcept;
    void rest() noexcept;

    Context& context_;
    CopyQueue queue_;
    Ticket started_ = 0, finished_ = 0;
    Ref<Context> busy_;
    Job rest_job_{[this] { rest(); }};

    // The batch that is being gathered.
    StagedMemory* memory_ = nullptr;
    Gpu* gpu_ = nullptr;
    std::vector<GpuCopy> copies_;
    Gpu::Chunk chunk_;
};

}  // namespace belay::detail
