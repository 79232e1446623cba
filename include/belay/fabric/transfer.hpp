#pragma once

#include <belay/detail/fabric_job.hpp>
#include <belay/fabric/batch.hpp>
#include <belay/fabric/request.hpp>
#include <belay/worker_ref.hpp>

#include <concepts>
#include <coroutine>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace belay::detail {
class TaskPromiseBase;
}  // namespace belay::detail

namespace belay::fabric {

/// Has a function called where it belongs, as `asio::post` does. It is itself called on the delivery thread,
/// or inline once the service has stopped.
using Executor = std::function<void(std::function<void()>)>;

namespace detail {
template <class Context, bool HasExecutor>
class TransferAwaiter;
}  // namespace detail

/// A transfer that has been submitted. It may move between threads, and outlive its service.
///
/// Destroying it abandons the transfer and never blocks: no more of it is started, and the context is
/// destroyed once the fabric is done with it. Whatever takes the Completion leaves the handle empty, and
/// calls that need a transfer throw `invalid_argument` on an empty one.
template <class Context>
class [[nodiscard]] Transfer {
public:
    /// An empty handle. Service::transfer gives the others.
    Transfer() noexcept = default;
    Transfer(Transfer&&) noexcept = default;
    /// Abandons the transfer that this held.
    Transfer& operator=(Transfer&& other) noexcept {
        Transfer replaced(std::move(other));
        std::swap(job_, replaced.job_);
        return *this;
    }
    /// Abandons the transfer.
    ~Transfer() {
        if (job_) job_->abandon();
    }

    /// False when empty.
    explicit operator bool() const noexcept { return job_ != nullptr; }
    /// Whether it has resolved.
    bool ready() const { return job_ && job_->wait_for(Duration::zero()); }

    /// The request, if the service did not accept it. Left untaken, a refusal is an ordinary failure that is
    /// ready at once, and has the context.
    std::optional<Refusal<Context>> take_refusal() {
        if (!checked().refused()) return std::nullopt;
        return std::exchange(job_, nullptr)->take_refusal();
    }

    /// Blocks this thread until it resolves.
    /// Errors: invalid_argument from inside a context's source() or destination(), where it never would.
    Completion<Context> wait() {
        checked().wait_for(Duration::max());
        return std::exchange(job_, nullptr)->take_completion();
    }
    /// Blocks for at most `limit`, and returns ready(). The transfer goes on either way.
    /// Errors: those of wait().
    bool wait_for(Duration limit) const { return checked().wait_for(limit); }

    /// Gives the Completion. A coroutine that has to suspend is resumed on the service's delivery thread, and
    /// must not be destroyed by another meanwhile. A belay::Task has to use via().
    detail::TransferAwaiter<Context, false> operator co_await() { return {take(), nullptr}; }

    /// `co_await transfer.via(executor)` resumes through `executor`, even if the transfer has resolved
    /// already. The executor must work until then. Destroying the coroutine there, at any moment, abandons
    /// the transfer.
    detail::TransferAwaiter<Context, true> via(Executor executor) {
        if (!executor) detail::raise(Errc::invalid_argument, "via() needs an executor");
        return {take(), std::move(executor)};
    }
    /// Resumes on a worker's loop.
    detail::TransferAwaiter<Context, true> via(WorkerRef worker) {
        if (!worker) detail::raise(Errc::invalid_argument, "via() needs a worker");
        return via(
            [worker = std::move(worker)](std::function<void()> call) { worker.post(std::move(call)); });
    }

    /// Calls `callback(Completion<Context>)` exactly once, on the delivery thread. Only if the service has
    /// stopped does it run inline, and there a chain of callbacks that each submit again is cut off: the last
    /// is not called, and its context is destroyed.
    template <std::invocable<Completion<Context>> Callback>
    void then(Callback callback) && {
        hand_over(detail::make_callback(
            [callback = std::move(callback), job = job_]() mutable { callback(job->take_completion()); }));
    }
    /// Works as then() does, but in a batch with the collector's other transfers that are ready by then.
    void deliver_to(const Collector<Context>& collector) && {
        hand_over(std::make_unique<typename Collector<Context>::Delivery>(collector, job_));
    }

private:
    friend class Service;
    friend class detail::TransferAwaiter<Context, false>;
    friend class detail::TransferAwaiter<Context, true>;
    using SharedJob = std::shared_ptr<detail::JobWith<Context>>;

    explicit Transfer(SharedJob job) noexcept : job_(std::move(job)) {}

    detail::Job& checked() const {
        if (!job_)
            detail::raise(Errc::invalid_argument, "the Transfer is empty, or its completion was taken");
        return *job_;
    }
    Transfer take() {
        checked();
        return std::move(*this);
    }
    void hand_over(std::unique_ptr<detail::Callback> callback) {
        checked();
        std::exchange(job_, nullptr)->notify(std::move(callback));
    }

    SharedJob job_;
};

namespace detail {

template <class Context, bool HasExecutor>
class [[nodiscard]] TransferAwaiter {
public:
    TransferAwaiter(Transfer<Context> transfer, Executor executor) noexcept
        : transfer_(std::move(transfer)), executor_(std::move(executor)) {}

    bool await_ready() const { return !HasExecutor && transfer_.ready(); }

    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> coroutine) {
        static_assert(HasExecutor || !std::is_convertible_v<Promise*, belay::detail::TaskPromiseBase*>,
                      "a Task must stay on its worker's thread: use co_await transfer.via(worker.ref())");
        // This is a copy, because the coroutine may be over before the job's call has returned.
        const std::shared_ptr<Job> job = transfer_.job_;
        std::unique_ptr<Callback> resumption =
            make_callback([job, coroutine, executor = std::move(executor_)] {
                const auto resume = [job, coroutine] {
                    if (!job->abandoned()) coroutine.resume();
                };
                executor ? executor(resume) : resume();
            });
        return HasExecutor ? job->notify(std::move(resumption)) : job->defer(resumption);
    }

    Completion<Context> await_resume() { return transfer_.wait(); }

private:
    Transfer<Context> transfer_;
    Executor executor_;
};

}  // namespace detail

}  // namespace belay::fabric
