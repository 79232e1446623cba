#pragma once

#include "simulation/effort.hpp"
#include "support/checks.hpp"

#include <belay/testing.hpp>

#include <algorithm>

namespace belay::test {

using namespace std::chrono_literals;

/// Two simulated workers with several rails each. By custom the server owns memory and the client reaches it.
class TwoHosts {
public:
    using State = SimulatedRail::State;
    static constexpr double line_rate = 12.5e9;

    /// Devices that are quick to simulate, and to which nothing is added but their rate.
    static SimulationOptions timed(std::size_t rails, std::uint64_t seed = 1) {
        return {.seed = seed,
                .max_delay = 2us,
                .piece_size = 128 * kib,
                .queue_depth = 128,
                .reordering = 0,
                .rails = rails};
    }

    explicit TwoHosts(const SimulationOptions& options, Options own = {})
        : simulation(options), client_worker(within(own)), server_worker(within(own)) {}

    void set_both(std::size_t rail, const SimulatedRail& condition) {
        simulation.set_rail(client_worker, rail, condition);
        simulation.set_rail(server_worker, rail, condition);
    }
    void set_line_rate(std::size_t rails) {
        for (std::size_t rail = 0; rail < rails; ++rail) set_both(rail, {.bytes_per_second = line_rate});
    }

    /// Returns once `rails` of them are up, by default all.
    void connect(std::optional<std::size_t> rails = std::nullopt) {
        Listener listener = server_worker.listen("server:0");
        client = simulation.run(client_worker.connect(listener.address()));
        server = simulation.run(listener.accept());
        until_up(rails.value_or(client.rails().size()));
    }

    static std::size_t rails_up(const Connection& connection) {
        return static_cast<std::size_t>(
            std::ranges::count(connection.rails(), RailState::up, &RailStats::state));
    }
    void until_up(std::size_t rails, Where where = Where::current()) {
        until([&] { return rails_up(client) == rails && rails_up(server) == rails; }, where);
    }
    void until(const std::function<bool()>& condition, Where where = Where::current()) {
        const Duration end = simulation.now() + 30s;
        while (!condition()) {
            if (!simulation.step(end - simulation.now())) give_up("it does not happen in time", where);
        }
    }

    RemoteRegion share(const Buffer& memory) {
        leases.push_back(simulation.run(server.lend(memory, {.access = Access::all})));
        return simulation.run(client.open(leases.back().token()));
    }
    template <class T>
    Result<T> finish(Operation<T> operation, Where where = Where::current()) {
        until([&] { return operation.ready(); }, where);
        return std::move(operation).take();
    }
    std::string next_text() {
        const Message message = simulation.run(server.receive());
        return std::string(message.text());
    }
    Duration time_of(Operation<void> operation) {
        const Duration start = simulation.now();
        simulation.run(std::move(operation));
        return simulation.now() - start;
    }

    Simulation simulation;
    Worker client_worker, server_worker;
    Connection client, server;
    std::vector<Lease> leases;

private:
    Options within(Options options) {
        options.simulation = &simulation;
        return options;
    }
};

/// Runs `scenario` under each of a few seeds.
inline void for_seeds(const std::function<void(std::uint64_t)>& scenario) {
    for (const std::uint64_t seed : seeds("BELAY_TEST_SWEEP_SEEDS", 8)) {
        SCOPED_TRACE(testing::Message() << "BELAY_TEST_SEED=" << seed);
        scenario(seed);
    }
}

}  // namespace belay::test
