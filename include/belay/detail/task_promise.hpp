#pragma once

#include <belay/detail/list.hpp>
#include <belay/detail/recycler.hpp>
#include <belay/result.hpp>

#include <coroutine>
#include <exception>
#include <optional>
#include <utility>

namespace belay {
template <class T>
class Task;
}  // namespace belay

namespace belay::detail {

class Scheduler;

/// A spawned task and the tasks that it awaits share this, to know when their frames may be destroyed.
class BELAY_API TaskRoot : public ListNode<TaskRoot> {
public:
    int frames_running = 0;
    bool cancelled = false;
    /// The roots of tasks that this one has started by when_all() or timeout(). They may use its frames.
    List<TaskRoot> children;

    bool running() noexcept {
        for (TaskRoot& child : children) {
            if (child.running()) return true;
        }
        return frames_running > 0;
    }
    void mark_cancelled() noexcept {
        cancelled = true;
        for (TaskRoot& child : children) child.mark_cancelled();
    }

    virtual Scheduler& worker() const noexcept = 0;
    virtual void on_return() noexcept = 0;

protected:
    ~TaskRoot() = default;
};

template <class Awaitable>
[[gnu::always_inline]] inline decltype(auto) awaiter_of(Awaitable&& awaitable) {
    if constexpr (requires { std::forward<Awaitable>(awaitable).operator co_await(); }) {
        return std::forward<Awaitable>(awaitable).operator co_await();
    } else if constexpr (requires { operator co_await(std::forward<Awaitable>(awaitable)); }) {
        return operator co_await(std::forward<Awaitable>(awaitable));
    } else {
        return static_cast<Awaitable&>(awaitable);
    }
}

/// Wraps whatever a task awaits, to tell its root when it stops and starts running.
/// A task that was cancelled while running stays suspended here until it is destroyed.
template <class Awaitable>
class TrackedAwaiter {
public:
    [[gnu::always_inline]] TrackedAwaiter(Awaitable&& awaitable, TaskRoot* root)
        : inner_(awaiter_of(std::forward<Awaitable>(awaitable))), root_(root) {}

    [[gnu::always_inline]] bool await_ready() {
        if constexpr (requires { inner_.ready_after_polling(); }) {
            if (root_ != nullptr) return !root_->cancelled && inner_.ready_after_polling();
        }
        return !cancelled() && inner_.await_ready();
    }

    template <class Promise>
    auto await_suspend(std::coroutine_handle<Promise> coroutine) {
        using Next = decltype(inner_.await_suspend(coroutine));
        set_suspended(true);
        try {
            if constexpr (std::is_void_v<Next>) {
                if (!cancelled()) inner_.await_suspend(coroutine);
            } else if constexpr (std::is_same_v<Next, bool>) {
                return cancelled() || inner_.await_suspend(coroutine);
            } else {
                if (cancelled()) return std::coroutine_handle<>(std::noop_coroutine());
                return std::coroutine_handle<>(inner_.await_suspend(coroutine));
            }
        } catch (...) {
            set_suspended(false);
            throw;
        }
    }

    decltype(auto) await_resume() {
        if (suspended_) set_suspended(false);
        return inner_.await_resume();
    }

private:
    bool cancelled() const noexcept { return root_ != nullptr && root_->cancelled; }
    void set_suspended(bool suspended) noexcept {
        suspended_ = suspended;
        if (root_ != nullptr) root_->frames_running += suspended ? -1 : 1;
    }

    decltype(awaiter_of(std::declval<Awaitable>())) inner_;
    TaskRoot* root_;
    bool suspended_ = false;
};

class TaskPromiseBase : public Recycled {
public:
    TaskRoot* root = nullptr;  // It is null if the awaiting coroutine is not a Task.
    std::coroutine_handle<> parent;
    bool is_root = false;
    std::exception_ptr exception;

    struct FinalAwaiter : std::suspend_always {
        template <class Promise>
        std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> coroutine) const noexcept {
            const TaskPromiseBase& promise = coroutine.promise();
            if (promise.parent) return promise.parent;
            if (promise.is_root) promise.root->on_return();
            return std::noop_coroutine();
        }
    };

    std::suspend_always initial_suspend() const noexcept { return {}; }
    FinalAwaiter final_suspend() const noexcept { return {}; }
    void unhandled_exception() noexcept { exception = std::current_exception(); }

    template <class Awaitable>
    [[gnu::always_inline]] TrackedAwaiter<Awaitable> await_transform(Awaitable&& awaitable) {
        return {std::forward<Awaitable>(awaitable), root};
    }
    template <class T>
    auto await_transform(Task<T>&& child) {
        return std::move(child).await_under(root);
    }
};

template <class T>
class TaskReturn : public TaskPromiseBase {
public:
    void return_value(T value) { value_.emplace(std::move(value)); }
    T take() {
        if (!value_.has_value()) std::rethrow_exception(exception);
        return std::move(*value_);
    }

private:
    std::optional<T> value_;
};

template <>
class TaskReturn<void> : public TaskPromiseBase {
public:
    void return_void() const noexcept {}
    Nothing take() const {
        if (exception) std::rethrow_exception(exception);
        return {};
    }
};

}  // namespace belay::detail
