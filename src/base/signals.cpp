#include "base/signals.hpp"

namespace belay::detail {

KeepSignalHandlers::KeepSignalHandlers() noexcept {
    for (int number = 1; number < NSIG; ++number) sigaction(number, nullptr, &actions_[number]);
    sigaltstack(nullptr, &stack_);
}

KeepSignalHandlers::~KeepSignalHandlers() {
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction now{};
        if (sigaction(number, nullptr, &now) == 0 && now.sa_handler != actions_[number].sa_handler) {
            sigaction(number, &actions_[number], nullptr);
        }
    }
    sigaltstack(&stack_, nullptr);
}

}  // namespace belay::detail
