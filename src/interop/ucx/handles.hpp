// What the public handles of <belay/ucx.hpp> share.
#pragma once

#include "base/failure.hpp"
#include "runtime/handle.hpp"
#include "runtime/loop.hpp"

namespace belay::detail::ucx {

template <class Public, class State>
Public make_handle(Ref<State> state) {
    return Internals::make<Public>(make_ref<Handle<State>>(std::move(state)));
}

/// Returns null for an empty handle, and in a forked child.
template <class State>
State* find_state(const auto& handle) noexcept {
    return Handle<State>::get_if_ours(Internals::state(handle));
}

/// Throws `invalid_argument` where find_state() returns null.
template <class State>
State& state_of(const auto& handle) {
    State* state = find_state<State>(handle);
    if (state == nullptr && !handle) empty_handle(State::public_name).raise();
    if (state == nullptr)
        raise(Errc::invalid_argument, "the {} belongs to the parent process", State::public_name);
    state->engine().check_thread();
    return *state;
}

/// Calls `function(state)` for a public call that returns an Operation, and so must not throw.
template <class State, class Function>
auto attempt(const auto& handle, Function function) -> std::invoke_result_t<Function, State&> {
    using Result = std::invoke_result_t<Function, State&>;
    State* state = nullptr;
    try {
        state = &state_of<State>(handle);
        return function(*state);
    } catch (const Exception& exception) {
        return [&]<class T>(std::type_identity<Operation<T>>) {
            return failed<T>(state != nullptr ? &state->engine() : nullptr, exception.error());
        }(std::type_identity<Result>());
    }
}

/// Lets a State give out more copies of its public handle, without keeping one itself.
template <class Public, class State>
class WeakHandle {
public:
    /// Makes a new handle if the last one has gone.
    Public lock(State& state) {
        if (shared_ == nullptr) shared_ = new Handle<State>(Ref(&state));
        return Internals::make<Public>(Ref(shared_));
    }
    /// State::on_handle_dropped() must call this.
    void reset() noexcept { shared_ = nullptr; }

private:
    RefCounted* shared_ = nullptr;
};

}  // namespace belay::detail::ucx
