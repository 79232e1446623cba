#pragma once

#include "connection/host.hpp"
#include "interop/verbs/raw_queue_pair.hpp"

namespace belay::detail::verbs {

/// What a raw connection has submitted to its send queue, and the memory that this holds. Work waits here
/// until the device has room, and from then on outlives its operation.
class Sends : Immovable {
public:
    /// `on_idle` is called when a cancel or a completion leaves no work.
    Sends(Host& host, std::function<void()> on_idle) noexcept : host_(host), on_idle_(std::move(on_idle)) {}

    /// T is void, or the result of an atomic.
    template <class T>
    Operation<T> submit(const WorkRequest& request, std::span<const Buffer> buffers,
                        const RawQueuePair::Limits& limits);
    bool idle() const noexcept { return count_ == 0; }

    /// Starts posting. Call it once the queue pair is connected.
    void start(RawQueuePair& queue_pair);
    void on_send_completed(std::uint64_t previous);
    /// Fails every operation. Posted work keeps its memory unless the queue pair is `fenced`.
    void fail_all(const Error& error, bool fenced) noexcept;

private:
    class Work;
    template <class T>
    class WorkOperation;

    void post_waiting();
    void post(Work& work);
    Ref<OperationState> retire(Work& work) noexcept;

    Host& host_;
    std::function<void()> on_idle_;
    RawQueuePair* queue_pair_ = nullptr;
    List<Work> waiting_;
    List<Work> posted_;
    std::size_t count_ = 0;
};

}  // namespace belay::detail::verbs
