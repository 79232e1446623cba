#include "base/signals.hpp"

#include "base/fork.hpp"

namespace belay::detail {

// Without the lock, one thread could mistake the handlers that another is about to undo for the program's.
KeepSignalHandlers::KeepSignalHandlers() noexcept : lock_(process_wide<Mutex>()) {
    for (int number = 1; number < NSIG; ++number) sigaction(number, nullptr, &actions_[number]);
    sigaltstack(nullptr, &stack_);
}

KeepSignalHandlers::~KeepSignalHandlers() {
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction now{};
        if (sigaction(number, nullptr, &now) == 0 && now.sa_handler != actions_[number].sa_handler)
            sigaction(number, &actions_[number], nullptr);
    }
    sigaltstack(&stack_, nullptr);
}

OutsideSignalsBlocked::OutsideSignalsBlocked() noexcept {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
}

OutsideSignalsBlocked::~OutsideSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

}  // namespace belay::detail
