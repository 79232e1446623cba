#pragma once

#include "drivers/verbs/completion_queue.hpp"
#include "drivers/verbs/queue_pair.hpp"
#include "drivers/verbs/slots.hpp"

namespace belay::detail::verbs {

class Receiver {
public:
    /// `contents` last for the call. Another receive has been posted in this one's place.
    virtual void on_received(const ibv_wc& completion, ConstBytes contents) = 0;

protected:
    ~Receiver() = default;
};

/// Keeps receives posted, either for one queue pair or in a queue that many share.
///
/// A queue pair that is destroyed in the middle of a message may take its receive with it, and no completion
/// says so. But a device uses receives in order, so this counts as posted only those that are newer than the
/// newest to complete.
class ReceiveQueue final : CompletionSink, Immovable {
public:
    /// If `most_shared` is 0, or the device cannot share a queue, it serves one queue pair.
    ReceiveQueue(std::shared_ptr<CompletionQueue> completions, std::size_t most_shared);
    ~ReceiveQueue() { completions_->leave(id_, 0); }

    /// Null unless it is shared.
    ibv_srq* shared() const noexcept { return shared_.get(); }
    /// It takes no more once it has lost many receives.
    bool takes_more() const noexcept {
        return shared_ && failure_ == 0 && slots_.size() < (most_shared_ + capacity_) / 2;
    }
    /// The errno of a post that the device refused, after which no other is tried.
    int failure() const noexcept { return failure_; }

    /// Errors: out_of_memory, device_error.
    void attach(const QueuePair& queue_pair, Receiver& receiver);
    /// Call it between halting the queue pair and destroying it. Calling it again does nothing.
    void detach(const QueuePair& queue_pair, const Receiver& receiver) noexcept;

private:
    /// A slot's work request, which is built once.
    struct Receive {
        ibv_recv_wr request{};
        ibv_sge part{};
        Slot* slot = nullptr;
        std::uint32_t sequence = 0;
    };

    void on_completion(const ibv_wc& completion) override;
    [[gnu::noinline]] void on_unusual_completion(const ibv_wc& completion, Receive& receive);
    void deliver(const ibv_wc& completion, Receive& receive);
    [[gnu::noinline]] void give_back(Receive& receive) noexcept;
    [[gnu::noinline]] bool look_up(std::uint32_t queue_pair) noexcept;
    [[gnu::noinline]] void refill() noexcept;
    BELAY_RARE Slot* grow() noexcept;
    Receive& prepare(Slot& slot) noexcept;
    void post(Receive& receive) noexcept;

    std::shared_ptr<CompletionQueue> completions_;
    std::size_t most_shared_ = 0;
    std::size_t capacity_ = 0;
    SlotPool slots_;
    std::vector<Receive> receives_;  // By the index of the slot.
    Receive* spare_ = nullptr;       // The last to be delivered, which takes the place of the next.
    Srq shared_;
    const QueuePair* only_queue_pair_ = nullptr;
    std::uint32_t id_ = 0;

    std::unordered_map<std::uint32_t, Receiver*> receivers_;  // By the number of the queue pair.
    std::pair<std::uint32_t, Receiver*> recent_{};            // No connected queue pair has the number zero.

    std::uint32_t wanted_ = 0;
    // These sequence numbers wrap around.
    std::uint32_t next_ = 0;
    std::uint32_t used_ = 0;
    ibv_recv_wr* refused_ = nullptr;
    int failure_ = 0;
};

}  // namespace belay::detail::verbs
