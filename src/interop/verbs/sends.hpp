#pragma once

#include "interop/verbs/queues.hpp"
#include "runtime/loop.hpp"

namespace belay::detail::verbs {

/// What a raw connection has submitted to its send queue, and the memory that this holds. Work waits here
/// until the device has room, and from then on outlives its operation.
class Sends : Pinned {
public:
    /// `on_idle` is called when cancelling or a completion has left nothing.
    Sends(Loop& loop, std::function<void()> on_idle) noexcept : loop_(loop), on_idle_(std::move(on_idle)) {}

    /// T is void, or the result of an atomic.
    template <class T>
    Operation<T> submit(const Order& order, std::span<const Buffer> buffers, const Queues::Limits& limits);
    bool idle() const noexcept { return count_ == 0; }

    /// The queue pair is connected.
    void start(Queues& queues);
    void on_done(std::uint64_t previous);
    /// The device has let go.
    void fail_all(const Error& error) noexcept;

private:
    class Work;
    template <class T>
    class Posting;

    std::optional<Error> obstacle(const Order& order, std::span<const Buffer> buffers,
                                  const Queues::Limits& limits) const;
    void pump();
    Ref<OperationState> retire(Work& work) noexcept;

    Loop& loop_;
    std::function<void()> on_idle_;
    Queues* queues_ = nullptr;
    List<Work> waiting_;
    List<Work> posted_;
    std::size_t count_ = 0;
};

}  // namespace belay::detail::verbs
