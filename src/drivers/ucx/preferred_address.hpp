#pragma once

#include <belay/detail/ref.hpp>

#include "base/socket.hpp"

#include <string>

namespace belay::detail::ucx {

/// UCX's TCP lanes listen at the first address of an interface, and no setting chooses another. Within this
/// scope, and on this thread, UCX is told that `address` is the first of its interface.
///
/// The module does that by standing in for the function of libucs that libuct asks. So it has no effect in a
/// program that has loaded UCX itself.
struct PreferredAddress : Immovable {
    explicit PreferredAddress(const SocketAddress& address);
    ~PreferredAddress();

    const SocketAddress address;
    const std::string interface;
};

}  // namespace belay::detail::ucx
