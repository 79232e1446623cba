#pragma once

#include <belay/detail/ref.hpp>

#include <array>
#include <csignal>
#include <mutex>

namespace belay::detail {

/// Undoes the signal handlers that UCX, libfabric and their parts install within its scope.
/// One thread at a time is in such a scope.
class BELAY_API KeepSignalHandlers : Immovable {
public:
    KeepSignalHandlers() noexcept;
    ~KeepSignalHandlers();

private:
    struct Mutex : std::recursive_mutex {};

    std::unique_lock<std::recursive_mutex> lock_;
    std::array<struct sigaction, NSIG> actions_{};
    stack_t stack_{};
};

/// Blocks signals within its scope, so that a thread started there never gets the program's.
/// Faults stay unblocked, for the program's crash handler.
class OutsideSignalsBlocked : Immovable {
public:
    OutsideSignalsBlocked() noexcept;
    ~OutsideSignalsBlocked();

private:
    sigset_t previous_{};
};

}  // namespace belay::detail
