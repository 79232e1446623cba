#pragma once

#include <belay/detail/ref.hpp>

#include "base/fork.hpp"

namespace belay::detail::ucx {

/// UCX queues a socket's events by its number, and keeps them after it has closed the socket. If another of
/// its sockets has the number by then, that one gets them, and UCX aborts. So while any of these objects
/// lives, the number of a socket that UCX closes stays taken for a while.
///
/// The module does that by standing in for the function of libucs that closes. So it has no effect in a
/// program that has loaded UCX itself.
class SocketQuarantine : Immovable {
public:
    SocketQuarantine();
    ~SocketQuarantine();

private:
    ForkGuard fork_guard_;
};

}  // namespace belay::detail::ucx
