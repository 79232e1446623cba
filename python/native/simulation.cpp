#include "simulation.hpp"

#include "options.hpp"

#include <algorithm>

namespace belay::python {

namespace {

// Between so many steps, Python gets to see a Ctrl-C.
constexpr int steps_per_call = 4096;

void make_world(World* place, const nb::dict& given) {
    SimulationOptions options;
    Keywords keywords(given);
    keywords.read("seed", options.seed);
    keywords.read("native", options.native);
    keywords.read("max_delay", options.max_delay);
    keywords.read("piece_size", options.piece_size);
    keywords.read("queue_depth", options.queue_depth);
    keywords.read("registration_failures", options.registration_failures);
    keywords.read("time_limit", options.time_limit);
    keywords.read("reordering", options.reordering);
    keywords.read("quiesce_time", options.quiesce_time);
    keywords.read("rails", options.rails);
    keywords.finish();
    new (place) World(options);
}

// Steps until a worker has something to tell, or `seconds` have passed.
void advance(World& world, nb::handle seconds) {
    const Duration span = std::max(duration(seconds, "seconds"), Duration::zero());
    Simulation& simulation = world.simulation;
    const Duration start = simulation.now();
    std::erase_if(world.homes, [](const auto& home) { return home.expired() || !home.lock()->is_open(); });
    for (int step = 0; step < steps_per_call; ++step) {
        if (std::ranges::any_of(world.homes, [](const auto& home) { return home.lock()->has_signals(); }))
            return;
        const Duration left = span - (simulation.now() - start);
        if (!simulation.step(left)) return simulation.run_for(left);
    }
}

void set_rail(World& world, Home& home, nb::handle index, int state, const nb::dict& given) {
    SimulatedRail rail{.state = static_cast<SimulatedRail::State>(state)};
    Keywords keywords(given);
    keywords.read("bytes_per_second", rail.bytes_per_second);
    keywords.finish();
    world.simulation.set_rail(home.worker(), natural(index, "index"), rail);
}

template <auto fault>
void inject(World& world, Home& home) {
    (world.simulation.*fault)(home.worker());
}

template <auto fault>
void inject_between(World& world, Home& one, Home& other) {
    (world.simulation.*fault)(one.worker(), other.worker());
}

}  // namespace

void bind_simulations(nb::module_& module) {
    nb::class_<World>(module, "World", nb::is_final())
        .def("__init__", make_world)
        .def("advance", advance)
        .def("stall", inject<&Simulation::stall>)
        .def("resume", inject<&Simulation::resume>)
        .def("kill", inject<&Simulation::kill>)
        .def("partition", inject_between<&Simulation::partition>)
        .def("heal", inject_between<&Simulation::heal>)
        .def("set_rail", set_rail)
        .def("now", [](const World& world) { return seconds_of(world.simulation.now()); })
        .def("random",
             [](World& world, nb::handle bound) { return world.simulation.random(natural(bound, "bound")); })
        .def("fingerprint", [](const World& world) { return world.simulation.fingerprint(); });
}

}  // namespace belay::python
