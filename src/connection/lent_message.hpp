#pragma once

#include "connection/wire.hpp"

namespace belay::detail {

class Session;

/// Reads the message that `grant` lends, delivers it, and then releases the lease, which the sender waits
/// for. If it cannot be read, this asks for it in frames.
void read_lent_message(Session& session, const wire::Grant& grant);

}  // namespace belay::detail
