#include "base/signals.hpp"

#include "base/fork.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <string_view>

namespace belay::detail {

namespace {

// The program's own thread may install a handler while another thread loads a library.
bool is_of_a_transport_library(sighandler_t handler) noexcept {
    constexpr std::array names{"/libuc", "/libfabric", "-fi.so", "/libpsm", "/libinfinipath"};
    Dl_info object{};
    if (dladdr(reinterpret_cast<void*>(handler), &object) == 0 || object.dli_fname == nullptr) return false;
    const std::string_view file = object.dli_fname;
    const std::string_view last = file.substr(std::min(file.rfind('/'), file.size()));
    return std::ranges::any_of(names, [last](const char* name) { return last.find(name) != last.npos; });
}

}  // namespace

// Without the lock, one thread could mistake the handlers that another is about to undo for the program's.
KeepSignalHandlers::KeepSignalHandlers() noexcept : lock_(process_wide<Mutex>()) {
    for (int number = 1; number < NSIG; ++number) sigaction(number, nullptr, &actions_[number]);
    sigaltstack(nullptr, &stack_);
}

KeepSignalHandlers::~KeepSignalHandlers() {
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction now{};
        if (sigaction(number, nullptr, &now) == 0 && now.sa_handler != actions_[number].sa_handler &&
            is_of_a_transport_library(now.sa_handler))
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
