#pragma once

#include <belay/detail/awaiter.hpp>
#include <belay/detail/internals.hpp>
#include <belay/duration.hpp>
#include <belay/result.hpp>

#include <stop_token>
#include <utility>

namespace belay {

/// Work that has already been submitted. Destroying it cancels the work, at any moment.
///
/// Any C++20 coroutine on the worker's thread can await it, once. Cancelling never blocks: the result is
/// `cancelled` or `timed_out` at once, and the library holds any memory that is still in use.
template <class T>
class [[nodiscard]] Operation {
public:
    /// An empty handle, as is one that was moved from.
    Operation() noexcept = default;
    /// Only the library calls this. Worker::promise and Worker::spawn make operations of your own.
    explicit Operation(detail::Ref<detail::Outcome<T>> state) noexcept : state_(std::move(state)) {}
    Operation(Operation&&) noexcept = default;
    /// Cancels the work that this held.
    Operation& operator=(Operation&& other) noexcept {
        Operation replaced(std::move(other));
        std::swap(state_, replaced.state_);
        return *this;
    }
    /// Calls cancel().
    [[gnu::always_inline]] ~Operation() { cancel(); }

    /// False when empty, and once the result has been taken.
    explicit operator bool() const noexcept { return state_ && !state_->taken(); }

    /// Gives the value, or throws Exception. Destroying the awaiting coroutine cancels the work.
    [[gnu::always_inline]] detail::OperationAwaiter<T, false> operator co_await() {
        return detail::OperationAwaiter<T, false>(for_awaiter());
    }
    /// `co_await operation.result()` returns the failure instead of throwing it.
    [[gnu::always_inline]] detail::OperationAwaiter<T, true> result() {
        return detail::OperationAwaiter<T, true>(for_awaiter());
    }

    /// Cancels with `timed_out` once `limit` has passed, from now. Of several limits the earliest counts.
    Operation timeout(Duration limit) && {
        checked()->cancel_after(limit);
        return std::move(*this);
    }
    /// Cancels when a stop is requested, which may happen on any thread.
    Operation stop_on(const std::stop_token& token) && {
        checked()->cancel_on(token);
        return std::move(*this);
    }
    /// Makes the operation ready with `cancelled`, unless it has a result. Its waiter runs later, from the
    /// loop.
    void cancel() noexcept {
        if (state_ && !state_->ready()) state_->cancel(Errc::cancelled);
    }

    /// Whether the result is in. It does not poll, and is false for an empty handle.
    bool ready() const noexcept { return state_ && state_->ready(); }

    /// Returns the result without waiting.
    /// Errors: invalid_argument unless ready(), in which case the work goes on.
    Result<T> take() && {
        if (!checked()->ready()) detail::raise(Errc::invalid_argument, "take() needs a ready Operation");
        return std::exchange(state_, {})->take_result();
    }

    /// Calls `callback(Result<T>)` exactly once, from the worker's loop or its destructor. It runs inline
    /// only if there is no worker: after its destruction, or for a call on an empty handle. An endless chain
    /// of inline callbacks is cut short.
    template <class Callback>
    void then(Callback callback) && {
        finally([callback = std::move(callback)](detail::Outcome<T>& state) mutable {
            callback(state.take_result());
        });
    }

    /// Lets the work run unobserved. Its memory is busy until it is over, and its value is discarded.
    void detach() && {
        checked()->on_detach();
        // A failure stays untaken, so that a task's exception is reported.
        finally([](detail::Outcome<T>& state) { state.discard_value(); });
    }

private:
    friend struct detail::Internals;

    const detail::Ref<detail::Outcome<T>>& checked() const {
        if (!*this) detail::raise(Errc::invalid_argument, "the Operation is empty, or was already awaited");
        return state_;
    }

    [[gnu::always_inline]] detail::Ref<detail::Outcome<T>> for_awaiter() {
        checked();
        if constexpr (std::is_void_v<T>) {
            if (state_->shared()) return state_->scheduler()->await_success(state_);
        }
        return state_;
    }

    template <class Callback>
    void finally(Callback callback) {
        detail::Continuation<T, Callback>::start(checked(), std::move(callback));
        state_ = {};
    }

    detail::Ref<detail::Outcome<T>> state_;
};

namespace detail {

/// Returns the handle of an operation that has just been submitted.
template <class State>
Operation<typename State::Value> submitted(Ref<State> state) noexcept {
    if (!state->ready()) state->mark_pending();
    return Operation<typename State::Value>(std::move(state));
}

template <class T, class... Arguments>
Operation<T> succeeded(Scheduler& scheduler, Arguments&&... arguments) {
    if constexpr (std::is_void_v<T>) {
        return Operation<T>(Ref(scheduler.success()));
    } else {
        auto state = make_ref<Outcome<T>>(&scheduler);
        state->succeed(std::forward<Arguments>(arguments)...);
        return Operation<T>(std::move(state));
    }
}

template <class T>
Operation<T> failed(Scheduler* scheduler, Error error) {
    auto state = make_ref<Outcome<T>>(scheduler);
    state->fail(std::move(error));
    return Operation<T>(std::move(state));
}

}  // namespace detail

}  // namespace belay
