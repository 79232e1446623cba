#pragma once

#include <belay/detail/asio_pump.hpp>
#include <belay/operation.hpp>

#include <exception>
#include <memory>
#include <stop_token>
#include <type_traits>
#include <utility>

namespace belay::detail::inline BELAY_ASIO_FLAVOUR {

/// Gives a handler the Result.
template <class T>
struct PassResult {
    using Signature = void(Result<T>);

    template <class Handler>
    static void call(Handler& handler, Result<T>& result) {
        std::move(handler)(std::move(result));
    }
};

inline std::exception_ptr exception_of(const Error& error) noexcept try { error.raise(); } catch (...) {
    return std::current_exception();
}

/// Gives a handler an exception and a value, which Asio's tokens turn into a throw or a return.
template <class T>
struct PassValue {
    static_assert(std::is_default_constructible_v<Stored<T>>,
                  "Asio needs a T even on failure; use async_result()");
    using Signature =
        std::conditional_t<std::is_void_v<T>, void(std::exception_ptr), void(std::exception_ptr, Stored<T>)>;

    template <class Handler>
    static void call(Handler& handler, Result<T>& result) {
        std::exception_ptr exception = result ? nullptr : exception_of(result.error());
        if constexpr (std::is_void_v<T>) {
            std::move(handler)(std::move(exception));
        } else {
            std::move(handler)(std::move(exception), result ? std::move(result).value() : T());
        }
    }
};

/// Calls `Handler` as `Pass` says, on its own executor and never under the worker's loop.
template <class T, class Pass, class Handler>
class AsioHandler final : public AsioWait, Waiter, public Recycled {
public:
    static void start(AsioPump& pump, Operation<T> operation, Handler handler) {
        const AsioPump::Executor io = pump.executor();
        if (!operation) {
            operation = failed<T>(
                nullptr, Error(Errc::invalid_argument, "the Operation is empty, or was already awaited"));
        }
        std::unique_ptr<AsioHandler> self(new AsioHandler(io, std::move(operation), std::move(handler)));
        if (self->operation_.ready()) return self.release()->finish();
        self->obey_cancellation_slot();
        Internals::state(self->operation_)->wake(*self);
        pump.waits.push_back(*self.release());
    }

    ~AsioHandler() override { stop_waiting(); }

private:
    AsioHandler(const AsioPump::Executor& io, Operation<T> operation, Handler handler)
        : io_work_(io),
          handler_work_(net::get_associated_executor(handler, io)),
          handler_(std::move(handler)),
          operation_(std::move(operation)) {}

    // A stop source is used because the signal may come from another thread, and after the operation is gone.
    void obey_cancellation_slot() {
#ifdef BELAY_ASIO_HAS_CANCELLATION
        auto slot = net::get_associated_cancellation_slot(handler_);
        if (!slot.is_connected()) return;
        std::stop_source source;
        operation_ = std::move(operation_).stop_on(source.get_token());
        slot.assign([source = std::move(source)](net::cancellation_type_t type) {
            using Type = net::cancellation_type_t;
            if ((type & (Type::terminal | Type::partial)) != Type::none) source.request_stop();
        });
#endif
    }

    void run() override { finish(); }

    void finish() override {
        std::unique_ptr<AsioHandler> self(this);
        ListNode<AsioWait>::unlink();
        stop_waiting();
        operation_.cancel();
        const AsioPump::Executor io = io_work_.get_executor();
        net::post(io, [self = std::move(self)] { self->deliver(); });
    }

    // The result is taken only now, so that it is given back if the io_context is destroyed first.
    void deliver() {
        net::dispatch(handler_work_.get_executor(),
                      [handler = std::move(handler_), result = std::move(operation_).take()]() mutable {
                          Pass::call(handler, result);
                      });
    }

    void stop_waiting() noexcept {
        if (operation_) Internals::state(operation_)->forget(*this);
        Waiter::unlink();
    }

    net::executor_work_guard<AsioPump::Executor> io_work_;
    net::executor_work_guard<net::associated_executor_t<Handler, AsioPump::Executor>> handler_work_;
    Handler handler_;
    Operation<T> operation_;
};

}  // namespace belay::detail::inline BELAY_ASIO_FLAVOUR
