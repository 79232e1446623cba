#pragma once

#include "drivers/verbs/send_queue.hpp"

#include <deque>

namespace belay::detail::verbs {

/// A window, from when a lease takes it until it is back with the device or freed.
struct Binding {
    Window window;
    std::uint32_t key = 0;
    ibv_mw_bind_info range{};
    std::shared_ptr<ibv_mr> registration{};  ///< It cannot be undone while the window is bound.
    bool bound = false;                      ///< It is true once a bind has been asked for.
    unsigned unfinished = 0;                 ///< Binds and invalidations that are not over.
    Runnable* waiter = nullptr;
};

/// Binds and invalidates windows on one queue pair. Both are work requests, and cost no firmware command.
class WindowQueue : Immovable {
public:
    /// `on_waiting` has add_waiting() called soon.
    WindowQueue(Loop& loop, Device& device, SendQueue& send_queue, std::function<void()> on_waiting) noexcept
        : loop_(loop), device_(device), send_queue_(send_queue), on_waiting_(std::move(on_waiting)) {}

    // The binding's waiter hears when one of these is over.

    /// The bind goes ahead of all later work on this queue pair. Call it only while there is room.
    void bind_now(std::shared_ptr<Binding> binding);
    void bind(std::shared_ptr<Binding> binding);
    /// Afterwards the window goes back to the device.
    void invalidate(std::shared_ptr<Binding> binding);

    bool has_waiting() const noexcept { return waiting_ != 0; }
    /// Gives the send queue what it has room for, beyond `reserved` work requests.
    void add_waiting(std::size_t reserved) noexcept;
    /// The oldest work request that changes a window has succeeded.
    void on_succeeded() noexcept;
    /// Frees the windows that are left, once the queue pair has halted.
    void clear() noexcept;

private:
    struct Change {
        std::shared_ptr<Binding> binding;
        ibv_wr_opcode opcode;
    };

    void enqueue(Change change);
    void add_next() noexcept;

    Loop& loop_;
    Device& device_;
    SendQueue& send_queue_;
    std::function<void()> on_waiting_;
    std::deque<Change> changes_;
    std::size_t waiting_ = 0;  // This many of the newest are not yet in the send queue.
};

}  // namespace belay::detail::verbs
