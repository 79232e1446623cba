#pragma once

#include <belay/connection.hpp>

#include "handshake/engine.hpp"

#include <string_view>

namespace belay::detail {

/// Resolves `address`, and tries each of its hosts in turn.
Operation<Connection> connect(Engine& engine, std::string_view address);

}  // namespace belay::detail
