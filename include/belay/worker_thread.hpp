#pragma once

#include <belay/worker.hpp>

#include <future>
#include <memory>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace belay {

namespace detail {

template <class Returned>
concept Asynchronous = requires { typename ValueOf<Returned>; };

template <class Returned>
struct Eventually : std::type_identity<Returned> {};
template <Asynchronous Returned>
struct Eventually<Returned> : std::type_identity<ValueOf<Returned>> {};

template <class T, class Function>
Task<T> call_on(Worker& worker, Function function) {
    if constexpr (Asynchronous<std::invoke_result_t<Function&, Worker&>>) {
        auto work = function(worker);
        co_return co_await std::move(work);
    } else {
        co_return function(worker);
    }
}

/// A std::promise that fails with `cancelled` if it is dropped.
template <class T>
class Pledge {
public:
    Pledge() : promise_(std::make_unique<std::promise<T>>()) {}
    Pledge(Pledge&&) noexcept = default;
    ~Pledge() {
        if (promise_)
            (*this)(Result<T>(std::nullopt, Error(Errc::cancelled, "the WorkerThread has stopped")));
    }

    std::future<T> future() { return promise_->get_future(); }
    void operator()(Result<T> result) noexcept {
        const auto promise = std::move(promise_);
        try {
            if constexpr (std::is_void_v<T>) {
                result.value();
                promise->set_value();
            } else {
                promise->set_value(std::move(result).value());
            }
        } catch (...) {
            promise->set_exception(std::current_exception());
        }
    }

private:
    std::unique_ptr<std::promise<T>> promise_;
};

}  // namespace detail

/// A Worker that runs on a thread of its own, for programs whose other threads block. Any thread may call it.
class BELAY_API WorkerThread {
public:
    /// Returns once the worker is running.
    /// Errors: those of the Worker's constructor; invalid_argument with Options::simulation.
    explicit WorkerThread(Options options = {});
    WorkerThread(const WorkerThread&) = delete;
    WorkerThread& operator=(const WorkerThread&) = delete;
    /// Destroys the worker, which cancels its work, and waits for the thread. Its own work must not call it.
    ~WorkerThread();

    /// Has the thread call `function(Worker&)`, in the order submitted. If that returns a Task or an
    /// Operation, the future gets its result, and `function` lives until then. A handle, such as a
    /// Connection, must not leave the thread that way: return a Foreign. Never wait for the future on the
    /// worker's own thread. Cancelling: by `stop`, after which the future throws `cancelled`. Dropping the
    /// future does not cancel.
    template <class Function,
              class T = typename detail::Eventually<std::invoke_result_t<Function&, Worker&>>::type>
    std::future<T> submit(Function function, std::stop_token stop = {}) const {
        detail::Pledge<T> pledge;
        std::future<T> future = pledge.future();
        ref_.post([worker = worker_, function = std::move(function), stop = std::move(stop),
                   pledge = std::move(pledge)]() mutable {
            if (stop.stop_requested()) return pledge(Result<T>(std::nullopt, Error(Errc::cancelled)));
            worker->spawn(detail::call_on<T>(*worker, std::move(function)))
                .stop_on(stop)
                .then(std::move(pledge));
        });
        return future;
    }
    /// For posting to the worker, also after this is gone.
    WorkerRef ref() const noexcept { return ref_; }

private:
    struct Thread;

    Worker* worker_ = nullptr;
    WorkerRef ref_;
    std::unique_ptr<Thread> thread_;
};

}  // namespace belay
