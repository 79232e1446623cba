#pragma once

#include "handshake/engine.hpp"

namespace belay::detail {

/// Does the work of Worker::prepare(), for memory that is not empty.
Operation<void> prepare(Engine& engine, Buffer memory);

}  // namespace belay::detail
