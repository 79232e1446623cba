#pragma once

#include "support/peer_program.hpp"

#include <belay/belay.hpp>
#include <belay/testing.hpp>

#include <functional>
#include <string>

namespace belay::test {

/// Stands in for a child process in a Simulation: a worker of its own that listens and runs one task.
class SimulatedProgram final : public PeerProgram {
public:
    using Body = std::function<Task<>(Worker&, Listener)>;

    /// Joins `options.simulation`. An exception from `body` fails the test.
    SimulatedProgram(const Options& options, const std::string& address, Body body);
    ~SimulatedProgram() override;

    const std::string& address() const { return address_; }

    void kill() override;
    void stop() override;
    void resume() override;
    /// Destroys the worker once the body has returned, as the end of main() would.
    std::optional<int> status() const override;

private:
    Simulation& simulation_;
    Body body_;
    std::string address_;
    // A worker cannot be destroyed inside a step of the simulation, so the program exits in status().
    mutable std::optional<Worker> worker_;
    mutable std::optional<int> status_;
    Operation<void> task_;
};

}  // namespace belay::test
