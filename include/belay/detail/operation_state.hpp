#pragma once

#include <belay/detail/list.hpp>
#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>
#include <belay/duration.hpp>
#include <belay/result.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>

namespace belay::detail {

class OperationState;
class CancelSources;
template <class T>
class Outcome;

/// Work that the loop runs from its own stack. Destroying it takes it off its queue.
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

/// The part of a worker's loop that inline code needs. It outlives the worker while handles refer to it.
class BELAY_API Scheduler : public RefCounted {
public:
    void schedule(Runnable& runnable) noexcept {
        if (!runnable.linked()) ready_.push_back(runnable);
        if (armed_) signal_fd();
    }
    /// False once the worker is destroyed.
    bool alive() const noexcept { return alive_; }
    /// Spends some of this turn's budget. Returns false if the coroutine must suspend and let others run.
    bool spend(std::int64_t cost = 1) noexcept { return (budget_ -= cost) >= 0; }
    bool has_budget() const noexcept { return budget_ > 0; }
    /// If the caller is all that the loop has to run, looks for completions a few times. Returns whether that
    /// made `operation` ready, which spares its coroutine a suspension and the loop a turn.
    bool poll_for(const OperationState& operation) { return runs_alone_ && poll_alone(operation); }
    /// Calls `start`, in which a coroutine begins whose caller counts on getting back control at its first
    /// wait.
    template <class Start>
    void without_polling(Start start) noexcept {
        const bool ran_alone = std::exchange(runs_alone_, false);
        start();
        runs_alone_ = ran_alone;
    }

    /// Returns the one state that is shared by all operations that succeed at once with no value.
    Outcome<void>* success() { return success_ != nullptr ? success_ : new_success(); }
    /// The shared state cannot record that its result was taken, so this replaces it in a `handle` that is
    /// being awaited. Returns the state to await.
    Ref<Outcome<void>> await_success(Ref<Outcome<void>>& handle);

protected:
    /// Makes the worker's descriptor readable, for work that arrives while a foreign loop waits on it.
    virtual void signal_fd() noexcept = 0;
    bool poll_alone(const OperationState& operation);

    List<Runnable> ready_;
    // Both are retained until the worker is destroyed.
    Outcome<void>* success_ = nullptr;
    Outcome<void>* taken_success_ = nullptr;
    std::int64_t budget_ = 0;
    bool alive_ = true;
    bool armed_ = false;
    bool runs_alone_ = false;

private:
    friend class OperationState;

    [[gnu::noinline]] Outcome<void>* new_success();
    [[gnu::noinline]] Ref<Outcome<void>> own_success();
};

/// The state behind an Operation. Work that is in flight holds a reference, and so outlives its handle.
class BELAY_API OperationState : public RefCounted, public Recycled, public ListNode<OperationState> {
public:
    /// `scheduler` is null for a call on an empty handle, which fails at once.
    explicit OperationState(Scheduler* scheduler) noexcept : scheduler_(scheduler) {}

    bool ready() const noexcept { return status_ != Status::pending; }
    bool taken() const noexcept { return status_ == Status::taken; }
    bool awaited() const noexcept { return waiter_ != nullptr; }
    Scheduler* scheduler() const noexcept { return scheduler_.get(); }
    bool has_worker() const noexcept { return scheduler_ && scheduler_->alive(); }
    bool belongs_to(const Scheduler& scheduler) const noexcept { return scheduler_.get() == &scheduler; }
    /// Whether this is Scheduler::success(), which is never marked as taken.
    bool shared() const noexcept { return status_ == Status::shared; }
    bool may_skip_suspending() noexcept { return ready() && (!scheduler_ || scheduler_->spend()); }

    /// Schedules `waiter` once this is ready. Throws if another one is waiting.
    void wake(Waiter& waiter) {
        if (ready() || awaited()) return wake_at_once(waiter);
        waiter_ = &waiter;
    }
    void forget(const Waiter& waiter) noexcept {
        if (waiter_ == &waiter) waiter_ = nullptr;
    }

    [[gnu::noinline]] void cancel(Errc why) noexcept;
    void cancel_after(Duration delay);
    void cancel_on(const std::stop_token& token);

    /// Makes the operation ready with `error`, unless it is ready already.
    [[gnu::noinline]] void fail(Error error) noexcept;
    /// Registers with the loop, which cancels whatever is still pending when its worker is destroyed.
    void mark_pending() noexcept;
    /// This is called when nobody will look at the result, but the work goes on.
    virtual void on_detach() noexcept {}
    /// Whether Stats::operations_in_flight counts it.
    virtual bool uses_connection() const noexcept { return false; }

protected:
    ~OperationState() override {
        if (cancel_sources_ != nullptr) drop_cancel_sources();
    }

    /// Stops the work as far as it can be stopped, and makes the operation ready.
    virtual void on_cancel(Errc why) noexcept { fail(Error(why)); }

    void finish() noexcept {
        status_ = Status::ready;
        unlink();
        if (cancel_sources_ != nullptr) drop_cancel_sources();
        if (waiter_ != nullptr) schedule(*waiter_);
    }
    /// Whether finish_quietly() will do, which calls nothing.
    bool finishes_quietly() const noexcept { return cancel_sources_ == nullptr && !scheduler_->armed_; }
    void finish_quietly() noexcept {
        status_ = Status::ready;
        unlink();
        if (waiter_ == nullptr) return;
        if (waiter_->woken_by == nullptr) waiter_->woken_by = this;
        if (!waiter_->linked()) scheduler_->ready_.push_back_unlinked(*waiter_);
    }
    void mark_taken();
    void mark_ready() noexcept { status_ = Status::ready; }
    void mark_unfinished() noexcept { status_ = Status::pending; }
    Error error_;

private:
    friend class Scheduler;
    enum class Status : std::uint8_t { pending, ready, taken, shared };

    void wake_at_once(Waiter& waiter);
    void schedule(Waiter& waiter) noexcept {
        if (waiter.woken_by == nullptr) waiter.woken_by = this;
        scheduler_->schedule(waiter);
    }
    [[gnu::noinline]] void drop_cancel_sources() noexcept;

    Ref<Scheduler> scheduler_;
    Waiter* waiter_ = nullptr;
    CancelSources* cancel_sources_ = nullptr;
    Status status_ = Status::pending;
};

/// The state of an operation that gives a T.
template <class T>
class BELAY_API Outcome : public OperationState {
public:
    using Value = T;
    explicit Outcome(Scheduler* scheduler) noexcept : OperationState(scheduler) {}

    /// Makes the operation ready with a T built from `arguments`, unless it is ready already.
    template <class... Arguments>
    void succeed(Arguments&&... arguments) {
        succeed_with([&] { return Stored<T>(std::forward<Arguments>(arguments)...); });
    }
    /// Succeeds with the value that `make` returns, which is built in place.
    template <class Make>
    void succeed_with(Make make) {
        if (ready()) return;
        new (static_cast<void*>(std::addressof(value_))) Stored<T>(make());
        has_value_ = true;
        finish();
    }

    T take_value() {
        mark_taken();
        if (!has_value_) error_.raise();
        if constexpr (!std::is_void_v<T>) return std::move(value_);
    }

    Result<T> take_result() {
        mark_taken();
        if (!has_value_) return {std::nullopt, std::move(error_)};
        return std::move(value_);
    }

    bool has_value() const noexcept { return has_value_; }

    void discard_value() {
        if (untaken() != nullptr) mark_taken();
    }

protected:
    ~Outcome() override {
        if (has_value_) std::destroy_at(std::addressof(value_));
    }

    /// A shorter succeed_with(), for a state that nobody has seen yet.
    template <class Make>
    void begin_ready(Make make) {
        new (static_cast<void*>(std::addressof(value_))) Stored<T>(make());
        has_value_ = true;
        mark_ready();
    }
    /// And one for a pending state that finishes_quietly().
    template <class Make>
    void succeed_quietly(Make make) {
        begin_ready(make);
        finish_quietly();
    }
    /// Makes the state of an operation that succeeded, and has no handle left, serve for another.
    void reuse() noexcept {
        std::destroy_at(std::addressof(value_));
        has_value_ = false;
        mark_unfinished();
    }
    /// The value, if the operation succeeded and nobody took it.
    Stored<T>* untaken() noexcept { return has_value_ && !taken() ? std::addressof(value_) : nullptr; }

private:
    // A std::optional would cost a move of the value, and zeroing in every constructor.
    bool has_value_ = false;
    union {
        Stored<T> value_;
    };
};

inline void OperationState::mark_taken() {
    if (taken()) raise(Errc::invalid_argument, "the result of this Operation was already taken");
    if (!shared()) status_ = Status::taken;
}

[[gnu::always_inline]] inline Ref<Outcome<void>> Scheduler::await_success(Ref<Outcome<void>>& handle) {
    if (budget_ > 0 && taken_success_ != nullptr) return std::exchange(handle, Ref(taken_success_));
    // The await may suspend, and until it resumes the result is not taken.
    return handle = own_success();
}

}  // namespace belay::detail
