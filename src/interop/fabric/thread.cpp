#include "interop/fabric/thread.hpp"

#include "base/signals.hpp"

#include <pthread.h>

namespace belay::fabric::detail {

namespace {

thread_local constinit const Thread* current_service_thread = nullptr;

}  // namespace

Thread::~Thread() {
    join();
    if (thread_.joinable()) thread_.detach();
}

void Thread::start(const char* name, std::function<void()> body) {
    const belay::detail::OutsideSignalsBlocked blocked;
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
