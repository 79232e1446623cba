#pragma once

#include <belay/listener.hpp>

#include "handshake/handshake.hpp"

#include <string_view>

namespace belay::detail {

Listener listen(Engine& engine, std::string_view address, ListenOptions options);

}  // namespace belay::detail
