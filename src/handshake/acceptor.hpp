#pragma once

#include <belay/listener.hpp>

#include "handshake/engine.hpp"

#include <string_view>

namespace belay::detail {

/// Binds `address`, and shakes hands with whoever comes.
Listener listen(Engine& engine, std::string_view address, ListenOptions options);

}  // namespace belay::detail
