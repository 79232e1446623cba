#pragma once

#include <belay/worker_ref.hpp>

#include "base/descriptor.hpp"

#include <atomic>

namespace belay::detail {

/// The only way into a loop from other threads: a lock-free stack, which the loop takes whole and reverses.
/// A poster makes a system call only if the loop is asleep. Handles keep the mailbox alive after its loop.
class Mailbox {
public:
    Mailbox();

    /// Takes over `call`. If the mailbox is closed, this returns false and does not touch it.
    bool post(PostedCall& call) noexcept;
    /// False once the mailbox is closed, and in a forked child.
    bool is_open() const noexcept;

    // The rest is for the loop's thread.

    /// This eventfd is readable from a call of signal() until the next clear_signal().
    int fd() const noexcept { return event_.get(); }
    void signal() const noexcept;
    void clear_signal() const noexcept;
    /// Has the next post call signal(), unless take() comes first. Returns false if calls are waiting.
    bool arm() noexcept;
    /// Whether take() has anything to do: calls are waiting, or the mailbox is armed.
    bool needs_take() const noexcept { return top_.load(std::memory_order_relaxed) != empty; }
    /// Appends the waiting calls to `calls`, in the order posted.
    void take(List<Runnable>& calls) noexcept;
    /// Appends the last calls to `calls`, refuses any more, and closes the eventfd.
    void close(List<Runnable>& calls) noexcept;

private:
    // The top of the stack is one of these, or else the address of the newest call.
    static constexpr std::uintptr_t empty = 0, armed = 1, closed = 2;

    void replace_top(std::uintptr_t state, List<Runnable>& calls) noexcept;

    std::atomic<std::uintptr_t> top_{empty};
    std::atomic<unsigned> posters_{0};  // Counts the threads that are inside post().
    Descriptor event_;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
