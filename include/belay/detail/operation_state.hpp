#pragma once

#include <belay/detail/list.hpp>
#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>
#include <belay/result.hpp>

#include <cstdint>
#include <optional>
#include <stop_token>

namespace belay::detail {

class OperationState;
class Triggers;

/// Something that the loop will run from its own stack. Destroying it takes it off the queue.
class BELAY_API Runnable : public ListNode<Runnable> {
public:
    virtual void run() = 0;

protected:
    ~Runnable() = default;
};

/// Runs once an operation that it waits for is ready.
class BELAY_API Waiter : public Runnable {
public:
    const OperationState* woken_by = nullptr;

protected:
    ~Waiter() = default;
};

/// As much of a worker's loop as inline code needs. It lives for as long as anything refers to it.
class BELAY_API Scheduler : public RefCounted {
public:
    void schedule(Runnable& runnable) noexcept {
        if (!runnable.linked()) ready_.push_back(runnable);
        if (armed_) rouse();
    }
    /// False once the worker is destroyed.
    bool alive() const noexcept { return alive_; }
    /// Whether a coroutine may go on without suspending, or others are due a turn.
    bool spend(std::int64_t cost = 1) noexcept { return (budget_ -= cost) >= 0; }

protected:
    /// Makes the worker's descriptor readable, for work that arrives while a foreign loop waits on it.
    virtual void rouse() noexcept = 0;

    List<Runnable> ready_;
    std::int64_t budget_ = 0;
    bool alive_ = true;
    bool armed_ = false;
};

/// The slot behind an Operation. Work that is in flight holds a reference, and so outlives its handle.
class BELAY_API OperationState : public RefCounted, public Recycled, public ListNode<OperationState> {
public:
    /// `scheduler` is null for a call on an empty handle, which fails at once.
    explicit OperationState(Scheduler* scheduler) noexcept : scheduler_(scheduler) {}

    bool ready() const noexcept { return status_ != Status::pending; }
    bool taken() const noexcept { return status_ == Status::taken; }
    bool awaited() const noexcept { return waiter_ != nullptr; }
    bool has_worker() const noexcept { return scheduler_ && scheduler_->alive(); }
    bool belongs_to(const Scheduler& scheduler) const noexcept { return scheduler_.get() == &scheduler; }
    bool may_skip_suspending() noexcept { return ready() && (!scheduler_ || scheduler_->spend()); }

    /// Schedules `waiter` once this is ready. Throws if another one is waiting.
    void wake(Waiter& waiter);
    void forget(const Waiter& waiter) noexcept {
        if (waiter_ == &waiter) waiter_ = nullptr;
    }

    void cancel(Errc why) noexcept;
    void cancel_after(Duration delay);
    void cancel_on(const std::stop_token& token);

    /// Does nothing once this is ready.
    void fail(Error error) noexcept;
    /// Tells the loop, which cancels whatever is still pending when its worker is destroyed.
    void mark_pending() noexcept;
    /// Nobody will look at the result, but the work goes on.
    virtual void on_detach() noexcept {}
    /// Whether Stats::operations_in_flight counts it.
    virtual bool uses_connection() const noexcept { return false; }

protected:
    ~OperationState() override;

    /// Stops the work as far as it can be stopped, and makes the operation ready.
    virtual void on_cancel(Errc why) noexcept { fail(Error(why)); }

    void finish() noexcept {
        status_ = Status::ready;
        if (linked()) announce();
    }
    void mark_taken();
    Scheduler* scheduler() const noexcept { return scheduler_.get(); }

    Error error_;

private:
    enum class Status : std::uint8_t { pending, ready, taken };

    void announce() noexcept;

    Ref<Scheduler> scheduler_;
    Waiter* waiter_ = nullptr;
    Triggers* triggers_ = nullptr;
    Status status_ = Status::pending;
};

/// An operation that gives a T.
template <class T>
class BELAY_API Outcome : public OperationState {
public:
    using Value = T;
    using OperationState::OperationState;

    /// Does nothing once this is ready.
    template <class... Arguments>
    void succeed(Arguments&&... arguments) {
        if (ready()) return;
        value_.emplace(std::forward<Arguments>(arguments)...);
        finish();
    }

    T take_value() {
        mark_taken();
        if (!value_.has_value()) error_.raise();
        if constexpr (!std::is_void_v<T>) return std::move(*value_);
    }

    Result<T> take_result() {
        mark_taken();
        if (!value_.has_value()) return {std::nullopt, std::move(error_)};
        return std::move(*value_);
    }

    void discard_value() {
        if (untaken() != nullptr) mark_taken();
    }

protected:
    /// The value, if the operation succeeded and nobody took it.
    Stored<T>* untaken() noexcept { return value_.has_value() && !taken() ? &*value_ : nullptr; }

private:
    std::optional<Stored<T>> value_;
};

inline void OperationState::mark_taken() {
    if (taken()) raise(Errc::invalid_argument, "the result of this Operation was already taken");
    status_ = Status::taken;
}

}  // namespace belay::detail
