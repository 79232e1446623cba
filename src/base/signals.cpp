#include "base/signals.hpp"

#include <pthread.h>

namespace belay::detail {

namespace {
// Or one thread could take the handlers of another's library for the program's own.
std::recursive_mutex& one_at_a_time() {
    static auto* mutex = [] {
        pthread_atfork(nullptr, nullptr,
                       [] { new (&one_at_a_time()) std::recursive_mutex; });  // its holder is not forked
        return new std::recursive_mutex;
    }();
    return *mutex;
}
}  // namespace

KeepSignalHandlers::KeepSignalHandlers() noexcept : lock_(one_at_a_time()) {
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

OutsideSignalsBlocked::OutsideSignalsBlocked() noexcept {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
}

OutsideSignalsBlocked::~OutsideSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

}  // namespace belay::detail
