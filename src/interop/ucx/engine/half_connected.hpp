#pragma once

#include "base/socket.hpp"

namespace belay::detail::ucx {

/// UCX keeps a pointer to a listener in each socket that it has accepted, and follows it when the client's
/// request arrives, even if the listener has been destroyed. It has no call that finds such sockets. So this
/// hangs up on the clients of `listener` that have said nothing, and waits briefly for UCX's thread to deal
/// with them all.
void settle_half_connected_clients(const SocketAddress& listener) noexcept;

}  // namespace belay::detail::ucx
