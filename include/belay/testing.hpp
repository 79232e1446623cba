// A deterministic simulator, for testing code that uses Belay. docs/testing.md is its manual.
#pragma once

#include <belay/testing/options.hpp>
#include <belay/worker.hpp>

#include <chrono>
#include <cstdint>
#include <utility>

namespace belay {

/// A network, devices and a clock for any number of workers, which all run on this thread. A worker joins
/// through Options::simulation. Its run() and its destructor then run the whole simulation, and any address
/// reaches the simulated listener there. The simulation and its workers may be destroyed in any order.
class BELAY_API Simulation {
public:
    /// With the default settings.
    Simulation();
    /// Starts at time zero, with no workers.
    /// Errors: invalid_argument for a setting that is out of range.
    explicit Simulation(SimulationOptions options);
    Simulation(const Simulation&) = delete;
    Simulation& operator=(const Simulation&) = delete;
    /// Workers that remain keep the simulated world alive.
    ~Simulation();

    // Running. Each throws SimulationFailure once the oracle has objected.

    /// Gives one worker one turn, or has one device or wire do one thing, moving the clock on to it.
    /// False, with nothing done, if nothing is due within `horizon`.
    bool step(Duration horizon = Duration::max());
    /// Steps until `duration` of virtual time has passed.
    /// Errors: invalid_argument for Duration::max().
    void run_for(Duration duration);
    /// Runs until there is a result, and returns or throws it. Unlike Worker::run, it resumes no worker.
    /// Errors: SimulationFailure after SimulationOptions::time_limit.
    template <class T>
    T run(Operation<T> operation) {
        if (operation) run_until_ready(*detail::Internals::state(operation));
        return std::move(operation).take().value();
    }

    // Faults. Each throws `invalid_argument` for a worker that is not in this simulation.

    /// As SIGSTOP: the worker gets no turns, while its devices go on. Its run() or destructor resumes it.
    void stall(Worker& worker);
    /// As SIGCONT. A worker that was killed stays stalled.
    void resume(Worker& worker);
    /// As SIGKILL: its devices stop, its peers see `peer_lost`, and nobody can reach it again. It stays
    /// stalled, and still has to be destroyed.
    void kill(Worker& worker);
    /// Holds back all traffic between two workers. Their connections are lost if that lasts for most of
    /// Options::peer_timeout; whatever was on the wire still arrives after heal().
    void partition(Worker& one, Worker& other);
    /// Ends their partition.
    void heal(Worker& one, Worker& other);
    /// Changes one of a worker's devices, counted from 0, at once.
    /// Errors: invalid_argument if there is no such device, or for a setting that is out of range.
    void set_rail(Worker& worker, std::size_t index, const SimulatedRail& rail);
    /// Gives the worker's later connections this many devices, instead of SimulationOptions::rails.
    /// Errors: invalid_argument unless it is from 1 to 32.
    void set_rail_count(Worker& worker, std::size_t count);

    /// Virtual time since the start.
    Duration now() const noexcept;
    /// A number below `bound`, from the seed: for choices of the test's own.
    /// Errors: invalid_argument for a bound of 0.
    std::uint64_t random(std::uint64_t bound);
    /// A hash of the run so far. Two runs of one seed differ only if the program is not deterministic.
    std::uint64_t fingerprint() const noexcept;

private:
    friend struct detail::Internals;

    void run_until_ready(detail::OperationState& operation);

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
