#pragma once

#include <belay/detail/operation_state.hpp>

#include <coroutine>
#include <type_traits>

namespace belay::detail {

/// Suspends a coroutine until an operation is ready. It gives a Result<T> if `AsResult`, and otherwise a T.
template <class T, bool AsResult>
class [[nodiscard]] OperationAwaiter final : Waiter {
public:
    explicit OperationAwaiter(Ref<Outcome<T>> state) noexcept : state_(std::move(state)) {}
    OperationAwaiter(OperationAwaiter&& other) noexcept : Waiter(), state_(std::move(other.state_)) {}
    ~OperationAwaiter() {
        if (!suspended_) return;
        state_->forget(*this);
        state_->cancel(Errc::cancelled);
    }

    bool await_ready() noexcept { return state_->may_skip_suspending(); }
    void await_suspend(std::coroutine_handle<> coroutine) {
        state_->wake(*this);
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
    void run() override {
        state_->forget(*this);
        std::exchange(suspended_, nullptr).resume();
    }

    Ref<Outcome<T>> state_;
    std::coroutine_handle<> suspended_;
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
