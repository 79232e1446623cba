#include <belay/first_of.hpp>

#include <algorithm>

namespace belay::detail {

FirstOfAwaiter::~FirstOfAwaiter() { stop_waiting(); }

bool FirstOfAwaiter::await_ready() {
    bool any = false;
    for (const Ref<OperationState>& state : states_) {
        if (!state) continue;
        any = true;
        if (!state->ready()) continue;
        woken_by = state.get();
        return state->may_skip_suspending();
    }
    if (!any) raise(Errc::invalid_argument, "first_of has no operation to wait for");
    return false;
}

void FirstOfAwaiter::await_suspend(std::coroutine_handle<> coroutine) {
    suspended_ = coroutine;
    for (const Ref<OperationState>& state : states_) {
        if (!state) continue;
        if (woken_by != nullptr && woken_by != state.get()) continue;
        state->forget(*this);  // An operation may be listed twice.
        state->wake(*this);
    }
}

std::size_t FirstOfAwaiter::await_resume() const noexcept {
    const auto first = std::ranges::find(states_, woken_by, &Ref<OperationState>::get);
    return static_cast<std::size_t>(first - states_.begin());
}

void FirstOfAwaiter::run() {
    const std::coroutine_handle<> coroutine = suspended_;
    stop_waiting();
    coroutine.resume();
}

void FirstOfAwaiter::stop_waiting() noexcept {
    if (!std::exchange(suspended_, nullptr)) return;
    for (const Ref<OperationState>& state : states_) {
        if (state) state->forget(*this);
    }
}

}  // namespace belay::detail
