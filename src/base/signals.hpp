#pragma once

#include <belay/detail/ref.hpp>

#include <array>
#include <csignal>

namespace belay::detail {

/// Undoes the signal handlers that a library installs within its scope, as UCX and libfabric do on loading.
class BELAY_API KeepSignalHandlers : Pinned {
public:
    KeepSignalHandlers() noexcept;
    ~KeepSignalHandlers();

private:
    std::array<struct sigaction, NSIG> actions_{};
    stack_t stack_{};
};

}  // namespace belay::detail
