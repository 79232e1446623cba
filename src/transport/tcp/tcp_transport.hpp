#pragma once

#include "transport/transport.hpp"

namespace belay::detail {

/// Frames on the handshake's own socket. It has no native operations.
std::unique_ptr<Transport> make_tcp_transport(Loop& loop);

}  // namespace belay::detail
