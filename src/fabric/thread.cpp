#include "fabric/thread.hpp"

#include <pthread.h>

#include <csignal>

namespace belay::fabric::detail {

namespace {

thread_local constinit const Thread* current_service_thread = nullptr;

// A new thread inherits its maker's mask. Faults stay unblocked, for the program's crash handler.
class OutsideSignalsBlocked : Pinned {
public:
    OutsideSignalsBlocked() noexcept {
        sigset_t blocked;
        sigfillset(&blocked);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) sigdelset(&blocked, fault);
        pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
    }
    ~OutsideSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

private:
    sigset_t previous_{};
};

}  // namespace

Thread::~Thread() {
    join();
    if (thread_.joinable()) thread_.detach();
}

void Thread::start(const char* name, std::function<void()> body) {
    const OutsideSignalsBlocked blocked;
    const std::lock_guard lock(mutex_);
    try {
        thread_ = std::thread([this, name, body = std::move(body)] {
            current_service_thread = this;
            pthread_setname_np(pthread_self(), name);
            body();
        });
    } catch (const std::system_error& error) {
        system_failure(Errc::out_of_memory, "cannot start a thread", error.code().value()).raise();
    }
}

bool Thread::is_current() const noexcept { return current_service_thread == this; }

void Thread::join() noexcept {
    if (is_current()) return;
    const std::lock_guard lock(mutex_);
    if (thread_.joinable()) thread_.join();
}

}  // namespace belay::fabric::detail
