#pragma once

#include "home.hpp"

#include <belay/testing.hpp>

namespace belay::python {

/// A Simulation, and the workers whose news ends a wait in it.
struct World {
    explicit World(SimulationOptions options) : simulation(options) {}

    Simulation simulation;
    std::vector<std::weak_ptr<Home>> homes;
};

}  // namespace belay::python
