#pragma once

#include <belay/detail/internals.hpp>
#include <belay/detail/spawned.hpp>
#include <belay/detail/task_promise.hpp>

#include <coroutine>
#include <utility>

namespace belay {

/// A lazy coroutine: it starts when awaited, spawned or run. Destroying it destroys its frame, which
/// cancels whatever it was awaiting.
template <class T = void>
class [[nodiscard]] Task {
public:
    /// Only the compiler uses this.
    struct promise_type : detail::TaskReturn<T> {
        Task get_return_object() noexcept { return Task(Frame::from_promise(*this)); }
    };

    /// An empty handle, as is one that was moved from, awaited or spawned.
    Task() noexcept = default;
    Task(Task&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
    /// Destroys the coroutine that this held.
    Task& operator=(Task&& other) noexcept {
        Task replaced(std::move(other));
        std::swap(state_, replaced.state_);
        return *this;
    }
    /// Destroys the coroutine, with its parameters, if it still has it.
    ~Task() {
        if (state_) state_.destroy();
    }

    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Runs the task, and gives its value or rethrows its exception.
    /// Cancelling: destroying the awaiting coroutine destroys this one too.
    auto operator co_await() && { return std::move(*this).await_under(nullptr); }

    /// Returns a task that runs this one, but destroys it and throws `timed_out` once `limit` has passed from
    /// its start. Only a Task may await the result, unless it is spawned.
    Task timeout(Duration limit) && { return run_within(std::move(*this), limit); }

private:
    friend class detail::TaskPromiseBase;
    friend struct detail::Internals;
    using Frame = std::coroutine_handle<promise_type>;
    class Awaiter;

    explicit Task(Frame frame) noexcept : state_(frame) {}

    static Task run_within(Task task, Duration limit) {
        detail::TaskRoot& root = co_await detail::OwnRoot();
        Operation<T> running = detail::started(root, std::move(task)).timeout(limit);
        co_return co_await running;
    }

    Awaiter await_under(detail::TaskRoot* root) && {
        if (!state_) detail::raise(Errc::invalid_argument, "the Task is empty, or was already awaited");
        state_.promise().root = root;
        return Awaiter(std::move(*this));
    }

    Frame state_;
};

template <class T>
class Task<T>::Awaiter {
public:
    explicit Awaiter(Task child) noexcept : child_(std::move(child)) {}

    bool await_ready() const noexcept { return false; }

    // The child runs inline, because g++ 12 makes symmetric transfer a tail call only when optimising:
    // a long loop over children that never suspend would overflow the stack.
    bool await_suspend(std::coroutine_handle<> parent) noexcept {
        const Frame child = child_.state_;
        detail::TaskRoot* root = child.promise().root;
        if (root != nullptr) ++root->frames_running;
        child.resume();
        if (root != nullptr) --root->frames_running;
        if (child.done()) return false;
        child.promise().parent = parent;
        return true;
    }

    T await_resume() { return static_cast<T>(child_.state_.promise().take()); }

private:
    Task child_;
};

}  // namespace belay
