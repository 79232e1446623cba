// Belay under Asio. This uses standalone Asio, unless that is not installed or BELAY_USE_BOOST_ASIO is
// defined.
#pragma once

#include <belay/detail/asio_handler.hpp>
#include <belay/first_of.hpp>
#include <belay/operation.hpp>
#include <belay/task.hpp>
#include <belay/worker.hpp>

#include <memory>
#include <utility>

namespace belay::inline BELAY_ASIO_FLAVOUR {

/// Has an io_context drive a worker, and gives operations completion tokens.
///
/// The io_context must run on the worker's thread and no other, where these calls are made too. It sleeps
/// while the worker is idle. Its run() counts a waiting handler as work, but not the worker's own tasks and
/// connections. The driver, the worker and the io_context may be destroyed in any order.
class AsioDriver {
public:
    /// Has `io` poll `worker` from now on. A forked child must not use its parent's driver.
    /// Errors: out_of_memory if there is no descriptor left.
    AsioDriver(detail::net::io_context& io, Worker& worker)
        : pump_(std::make_shared<detail::AsioPump>(io, worker)) {
        pump_->start();
    }
    AsioDriver(const AsioDriver&) = delete;
    AsioDriver& operator=(const AsioDriver&) = delete;
    /// Cancels the operations that it was given. Their handlers are still called.
    ~AsioDriver() { pump_->stop(); }

    /// Completes with `void(std::exception_ptr, T)`, so that `use_awaitable` and `use_future` give the value
    /// or throw Exception. The handler runs on its associated executor, and never inside this call.
    /// Cancelling: Asio's `terminal` and `partial` cancel the operation; a result that is already in wins.
    /// Asio's `||` then throws that result away, so race with timeout() or async_ready() instead.
    /// Errors: invalid_argument, thrown here, once the io_context is destroyed.
    template <class T, class CompletionToken>
    auto async(Operation<T> operation, CompletionToken&& token) {
        return initiate<detail::PassValue<T>>(std::move(operation), std::forward<CompletionToken>(token));
    }

    /// As async(), with `void(Result<T>)`, which throws nothing and suits a callback.
    template <class T, class CompletionToken>
    auto async_result(Operation<T> operation, CompletionToken&& token) {
        return initiate<detail::PassResult<T>>(std::move(operation), std::forward<CompletionToken>(token));
    }

    /// Completes with `void(std::exception_ptr)` once `operation` is ready, and leaves it with the caller.
    /// Cancelling: stops only the wait.
    template <class T, class CompletionToken>
    auto async_ready(Operation<T>& operation, CompletionToken&& token) {
        Worker* worker = pump_->worker();
        return async(worker != nullptr
                         ? worker->spawn(await(first_of(operation)))
                         : detail::failed<void>(nullptr, Error(Errc::cancelled, "the worker was destroyed")),
                     std::forward<CompletionToken>(token));
    }

private:
    static Task<> await(detail::FirstOfAwaiter readiness) { co_await readiness; }

    template <class Pass, class T, class CompletionToken>
    auto initiate(Operation<T> operation, CompletionToken&& token) {
        auto start = [pump = pump_]<class Handler>(Handler handler, Operation<T> started) {
            detail::AsioHandler<T, Pass, Handler>::start(*pump, std::move(started), std::move(handler));
        };
        return detail::net::async_initiate<CompletionToken, typename Pass::Signature>(std::move(start), token,
                                                                                      std::move(operation));
    }

    std::shared_ptr<detail::AsioPump> pump_;
};

}  // namespace belay::inline BELAY_ASIO_FLAVOUR
