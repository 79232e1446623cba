#pragma once

#include <belay/task.hpp>

#include <coroutine>
#include <list>

namespace belay::detail {

/// Waits until every operation has succeeded, or throws the first failure. It takes no value.
class AllOf : Immovable {
public:
    /// `operation` must stay where it is.
    template <class T>
    void add(Operation<T>& operation) {
        if (!operation)
            raise(Errc::invalid_argument,
                  "when_all was given an Operation that is empty, or was already awaited");
        OperationState& state = *Internals::state(operation);
        if (!state.ready())
            return state.wake(watches_.emplace_back(*this, state, &operation, raise_if_failed<T>));
        raise_if_failed<T>(&operation);
    }

    bool await_ready() const noexcept { return watches_.empty(); }
    void await_suspend(std::coroutine_handle<> coroutine) noexcept { suspended_ = coroutine; }
    void await_resume() const {
        if (failure_) std::rethrow_exception(failure_);
    }

private:
    using Check = void (*)(void* operation);

    struct Watch final : Waiter {
        Watch(AllOf& all, OperationState& state, void* operation, Check check) noexcept
            : all(all), state(&state), operation(operation), check(check) {}
        ~Watch() { state->forget(*this); }
        void run() override { all.on_ready(*this); }

        AllOf& all;
        Ref<OperationState> state;
        void* operation;
        Check check;
    };

    template <class T>
    static void raise_if_failed(void* erased) {
        Operation<T>& operation = *static_cast<Operation<T>*>(erased);
        // The others may have done something, whatever this one did.
        if (!Internals::state(operation)->has_value())
            std::move(operation).take().error().with(Effect::unknown).raise();
    }

    void on_ready(const Watch& watch) {
        try {
            watch.check(watch.operation);
        } catch (...) {
            failure_ = std::current_exception();
        }
        if (!failure_ && ++succeeded_ < watches_.size()) return;
        watches_.clear();
        suspended_.resume();
    }

    std::list<Watch, RecyclingAllocator<Watch>> watches_;
    std::size_t succeeded_ = 0;
    std::exception_ptr failure_;
    std::coroutine_handle<> suspended_;
};

}  // namespace belay::detail
