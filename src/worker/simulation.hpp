#pragma once

#include "handshake/engine.hpp"

namespace belay::detail {

/// Gives a new engine the simulation's clock, network and transport.
void join(Simulation& simulation, Engine& engine);

}  // namespace belay::detail
