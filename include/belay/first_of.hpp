#pragma once

#include <belay/operation.hpp>

#include <coroutine>
#include <cstddef>
#include <vector>

namespace belay {

namespace detail {

class BELAY_API FirstOfAwaiter final : Waiter {
public:
    explicit FirstOfAwaiter(std::size_t count) { states_.reserve(count); }
    FirstOfAwaiter(FirstOfAwaiter&& other) noexcept : Waiter(), states_(std::move(other.states_)) {}
    ~FirstOfAwaiter();

    template <class T>
    void add(Operation<T>& operation) {
        states_.emplace_back(operation ? Internals::state(operation).get() : nullptr);
    }

    bool await_ready();
    void await_suspend(std::coroutine_handle<> coroutine);
    std::size_t await_resume() const noexcept;

private:
    void run() override;
    void stop_waiting() noexcept;

    RecycledVector<Ref<OperationState>> states_;
    std::coroutine_handle<> suspended_;
};

}  // namespace detail

/// Awaits the index of the first operation to be ready; of several that already are, the lowest.
/// That is not fair to busy connections, which a ConnectionSet is.
/// All of them stay with the caller, untouched. Empty and already awaited ones are passed over.
/// Cancelling: stops only the wait.
/// Errors: invalid_argument if none is left to wait for.
template <class... T>
[[nodiscard]] detail::FirstOfAwaiter first_of(Operation<T>&... operations) {
    detail::FirstOfAwaiter awaiter(sizeof...(T));
    (awaiter.add(operations), ...);
    return awaiter;
}

/// Awaits the index of the first to be ready among any number of operations of one type.
template <class T>
[[nodiscard]] detail::FirstOfAwaiter first_of(std::vector<Operation<T>>& operations) {
    detail::FirstOfAwaiter awaiter(operations.size());
    for (Operation<T>& operation : operations) awaiter.add(operation);
    return awaiter;
}

}  // namespace belay
