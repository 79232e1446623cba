#include "worker/simulation.hpp"

#include <belay/testing.hpp>

#include "base/failure.hpp"
#include "transport/sim/sim_network.hpp"
#include "transport/sim/sim_transport.hpp"
#include "worker/options.hpp"

namespace belay {

namespace detail {

namespace {

/// Shared by the Simulation and its workers.
struct SimulationState final : RefCounted {
    explicit SimulationState(const SimulationOptions& options) : world(options), router(world) {}

    sim::World world;
    sim::Router router;
};

SimulationState& state_of(const Simulation& simulation) noexcept {
    return static_cast<SimulationState&>(*Internals::state(simulation));
}

sim::Node& node_of(const Simulation& simulation, Worker& worker) {
    auto* node = static_cast<sim::Node*>(Internals::state(worker)->environment());
    if (node == nullptr || &node->world() != &state_of(simulation).world) {
        raise(Errc::invalid_argument,
              "the worker is not in this Simulation; it joins through Options::simulation");
    }
    return *node;
}

void set_partitioned(const Simulation& simulation, Worker& one, Worker& other, bool partitioned) {
    state_of(simulation)
        .router.set_partitioned(node_of(simulation, one).id(), node_of(simulation, other).id(), partitioned);
}

}  // namespace

void join(Simulation& simulation, Engine& engine) {
    SimulationState& state = state_of(simulation);
    auto node = std::make_unique<sim::Node>(state.world, engine, Ref(&state));
    engine.network = sim::make_network(*node, state.router);
    engine.transports.prefer_only(sim::transport_name, sim::make_transport(*node, state.router));
    engine.set_environment(std::move(node));
}

}  // namespace detail

using detail::node_of;
using detail::state_of;

Simulation::Simulation() : Simulation(SimulationOptions{}) {}

Simulation::Simulation(SimulationOptions options)
    : state_(new detail::SimulationState(detail::validated(options))) {}

Simulation::~Simulation() = default;

bool Simulation::step(Duration horizon) {
    detail::sim::World& world = state_of(*this).world;
    return world.step(detail::after(world.now(), horizon));
}

void Simulation::run_for(Duration duration) {
    detail::sim::World& world = state_of(*this).world;
    const detail::TimePoint end = detail::after(world.now(), duration);
    if (end == detail::never) detail::raise(Errc::invalid_argument, "a Simulation cannot run for ever");
    world.run_until(end);
}

void Simulation::run_until_ready(detail::OperationState& operation) {
    state_of(*this).world.run_until_ready(operation);
}

void Simulation::stall(Worker& worker) { node_of(*this, worker).stalled = true; }

void Simulation::resume(Worker& worker) {
    detail::sim::Node& node = node_of(*this, worker);
    node.stalled = node.killed;
}

void Simulation::kill(Worker& worker) {
    detail::sim::Node& node = node_of(*this, worker);
    node.stalled = node.killed = true;
    state_of(*this).router.kill(node.id());
}

void Simulation::partition(Worker& one, Worker& other) { detail::set_partitioned(*this, one, other, true); }

void Simulation::heal(Worker& one, Worker& other) { detail::set_partitioned(*this, one, other, false); }

void Simulation::set_rail(Worker& worker, std::size_t index, const SimulatedRail& rail) {
    const detail::sim::NodeId node = node_of(*this, worker).id();
    detail::sim::Router& router = state_of(*this).router;
    if (const std::size_t count = router.rail_count(node); index >= count)
        detail::raise(Errc::invalid_argument, "there is no rail {}, as the worker has {}", index, count);
    router.set_rail(node, index, detail::validated(rail));
}

void Simulation::set_rail_count(Worker& worker, std::size_t count) {
    const detail::sim::NodeId node = node_of(*this, worker).id();
    if (count == 0 || count > detail::max_rails)
        detail::raise(Errc::invalid_argument, "a worker has from 1 to {} rails, not {}", detail::max_rails,
                      count);
    state_of(*this).router.set_rail_count(node, count);
}

Duration Simulation::now() const noexcept { return state_of(*this).world.now().time_since_epoch(); }

std::uint64_t Simulation::random(std::uint64_t bound) {
    if (bound == 0) detail::raise(Errc::invalid_argument, "no number is below 0");
    return state_of(*this).world.random.below(bound);
}

std::uint64_t Simulation::fingerprint() const noexcept { return state_of(*this).world.fingerprint(); }

}  // namespace belay
