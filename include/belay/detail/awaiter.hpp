#pragma once

#include <belay/detail/operation_state.hpp>

#include <coroutine>
#include <type_traits>

namespace belay::detail {

/// Resumes a coroutine once an operation is ready.
class BELAY_API Resumer final : public Waiter {
public:
    Resumer(OperationState& operation, std::coroutine_handle<>& coroutine) noexcept
        : operation_(operation), coroutine_(coroutine) {}

    /// Call it instead of the destructor, if the coroutine is destroyed while it waits.
    void give_up() noexcept;

private:
    void run() override;

    OperationState& operation_;
    std::coroutine_handle<>& coroutine_;
};

/// Suspends a coroutine until an operation is ready. It gives a Result<T> if `AsResult`, and otherwise a T.
template <class T, bool AsResult>
class [[nodiscard]] OperationAwaiter {
public:
    explicit OperationAwaiter(Ref<Outcome<T>> state) noexcept : state_(std::move(state)) {}
    OperationAwaiter(OperationAwaiter&& other) noexcept : state_(std::move(other.state_)) {}
    [[gnu::always_inline]] ~OperationAwaiter() {
        if (suspended_) resumer_.give_up();
    }

    bool await_ready() noexcept { return state_->may_skip_suspending(); }
    /// A spawned task asks this instead, since it returns only to the loop.
    bool ready_after_polling() {
        return state_->ready() ? await_ready() : state_->scheduler()->poll_for(*state_);
    }
    void await_suspend(std::coroutine_handle<> coroutine) {
        state_->wake(*new (&resumer_) Resumer(*state_, suspended_));
        suspended_ = coroutine;
    }
    std::conditional_t<AsResult, Result<T>, T> await_resume() {
        if constexpr (AsResult) {
            return state_->take_result();
        } else {
            return state_->take_value();
        }
    }

private:
    Ref<Outcome<T>> state_;
    std::coroutine_handle<> suspended_;
    union {
        Resumer resumer_;  // It exists only while the coroutine is suspended, as most awaits never are.
    };
};

/// Counts the nested callbacks that run inline because their worker is gone, so that a callback which always
/// starts another cannot overflow the stack.
class BELAY_API InlineCall : Immovable {
public:
    InlineCall() noexcept;
    ~InlineCall();
    static bool too_deep() noexcept;
};

/// Calls back with an operation's result, then deletes itself.
template <class T, class Callback>
class Continuation final : Waiter, public Recycled {
public:
    static void start(Ref<Outcome<T>> state, Callback callback) {
        std::unique_ptr<Continuation> self(new Continuation(std::move(state), std::move(callback)));
        if (!self->state_->has_worker()) {
            const InlineCall call;
            if (!InlineCall::too_deep()) self.release()->run();
            return;
        }
        self->state_->wake(*self);
        static_cast<void>(self.release());
    }

private:
    Continuation(Ref<Outcome<T>> state, Callback callback)
        : state_(std::move(state)), callback_(std::move(callback)) {}

    void run() override {
        const std::unique_ptr<Continuation> self(this);
        state_->forget(*this);
        callback_(*state_);
    }

    Ref<Outcome<T>> state_;
    Callback callback_;
};

}  // namespace belay::detail
