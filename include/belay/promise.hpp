#pragma once

#include <belay/operation.hpp>
#include <belay/worker_ref.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <utility>

namespace belay {

namespace detail {

/// Carries one result from any thread to an operation on the worker's.
template <class T>
class PromiseCell {
public:
    explicit PromiseCell(Scheduler& scheduler) noexcept : scheduler_(&scheduler) {}

    /// Returns false if there has been a result before.
    bool put(Result<Stored<T>>&& result) {
        const std::lock_guard lock(mutex_);
        if (result_.has_value()) return false;
        result_.emplace(std::move(result));
        return true;
    }

    Operation<T> operation(const std::shared_ptr<PromiseCell>& self) {
        if (slot_ != nullptr || delivered_) {
            return failed<T>(scheduler_, Error(Errc::invalid_argument, "the Promise has an operation"));
        }
        auto slot = make_ref<Slot>(scheduler_, self);
        slot_ = slot.get();
        deliver();
        return submitted(std::move(slot));
    }

    void deliver() {
        if (slot_ == nullptr) return;
        std::unique_lock lock(mutex_);
        if (!result_.has_value()) return;
        Result<Stored<T>>& result = *result_;  // No other thread touches it once it is there.
        lock.unlock();
        delivered_ = true;
        Slot& slot = *std::exchange(slot_, nullptr);
        result ? slot.succeed(std::move(result).value()) : slot.fail(result.error());
    }

private:
    struct Slot final : Outcome<T> {
        Slot(Scheduler* scheduler, std::shared_ptr<PromiseCell> cell)
            : Outcome<T>(scheduler), cell(std::move(cell)) {}
        void on_cancel(Errc why) noexcept override {
            cell->deliver();
            cell->slot_ = nullptr;
            this->fail(Error(why));
        }
        std::shared_ptr<PromiseCell> cell;
    };

    std::mutex mutex_;
    std::optional<Result<Stored<T>>> result_;

    // Only the worker's thread uses these, and only while the worker exists.
    Scheduler* scheduler_;
    Slot* slot_ = nullptr;
    bool delivered_ = false;
};

}  // namespace detail

/// An Operation that user code completes, from any thread, even after a cancel or ~Worker.
/// If every copy is destroyed without a result, the operation fails with `cancelled`.
template <class T>
class Promise {
public:
    /// An empty handle. Worker::promise gives the others, and copies share one result.
    Promise() noexcept = default;
    /// False for an empty handle.
    explicit operator bool() const noexcept { return state_ != nullptr; }

    /// The operation that gets the result. Call it on the worker's thread.
    /// Cancelling: stops only the wait, and another may then be asked for.
    /// Errors: invalid_argument if there is one already, or the worker is gone; whatever fail() was given.
    Operation<T> operation() {
        if (!state_ || !detail::is_open(*state_->mailbox)) {
            return detail::failed<T>(nullptr, Error(Errc::invalid_argument, "the Promise has no worker"));
        }
        return state_->cell->operation(state_->cell);
    }

    /// Succeeds with a T made from `value`. Only the first result counts.
    template <class... Value>
    void set(Value&&... value) {
        checked()->settle(detail::Stored<T>(std::forward<Value>(value)...));
    }
    /// Fails with `error`. Only the first result counts.
    void fail(Error error) { checked()->settle({std::nullopt, std::move(error)}); }

private:
    friend struct detail::Internals;

    struct Setter : detail::Immovable {
        Setter(detail::Scheduler& scheduler, const WorkerRef& worker)
            : cell(std::make_shared<detail::PromiseCell<T>>(scheduler)),
              mailbox(detail::Internals::state(worker)) {}
        ~Setter() { settle({std::nullopt, Error(Errc::cancelled, "the Promise was destroyed unset")}); }

        void settle(Result<detail::Stored<T>>&& result) {
            if (!cell->put(std::move(result))) return;
            if (detail::inside_loop(*mailbox)) return cell->deliver();
            detail::post_function(*mailbox, [cell = cell] { cell->deliver(); });
        }

        std::shared_ptr<detail::PromiseCell<T>> cell;
        std::shared_ptr<detail::Mailbox> mailbox;
    };

    Promise(detail::Scheduler& scheduler, const WorkerRef& worker)
        : state_(std::make_shared<Setter>(scheduler, worker)) {}

    // This returns a copy, because the result may let another thread destroy this Promise.
    std::shared_ptr<Setter> checked() const {
        if (!state_) detail::raise(Errc::invalid_argument, "the Promise is empty");
        return state_;
    }

    std::shared_ptr<Setter> state_;
};

}  // namespace belay
