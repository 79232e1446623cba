// Rule K1, among servers that abort requests, freeze and die: in processes, and under the simulator's seeds.
#include "kv/server.hpp"
#include "support/fixture.hpp"
#include "support/setting.hpp"

#include <sys/mman.h>

#include <list>
#include <thread>

namespace belay::test {
namespace {

constexpr std::size_t faults_per_run = 24;

void expect_all_right(const Board& board, std::size_t requests) {
    EXPECT_EQ(board.wrong_blocks, 0U);
    EXPECT_EQ(board.touched_blocks, 0U);
    EXPECT_GE(board.finished, requests);
    EXPECT_GT(board.count(kv::Outcome::completed), requests / 2);
    EXPECT_GT(board.aborted, requests / 10);
}

class K1 : public testing::TestWithParam<Variant> {
protected:
    void start(std::size_t index) {
        const std::uint64_t seed = random_();
        servers_[index] = std::make_unique<Process>([this, index, seed] {
            const Variant& variant = GetParam();
            kv::Engine engine(variant.scheme() + test_host() + ":0", variant.options());
            Worker worker({.polling = Polling::blocking});
            ModelServer server(worker, engine, "tcp://127.0.0.1:0", *board_, index, seed,
                               variant.rdma ? 10ms : 400us);
            worker.run(server.run());
        });
    }

    void wait_until(const std::function<bool()>& condition) {
        const Clock::time_point limit = Clock::now() + (6 * patience);
        while (!condition()) {
            if (Clock::now() > limit) give_up("the servers make no progress");
            std::this_thread::sleep_for(1ms);
        }
    }

    const std::shared_ptr<Board> board_{
        new (mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Board,
        [](Board* board) { munmap(board, sizeof(Board)); }};
    std::mt19937_64 random_{setting("BELAY_TEST_SEED", 1)};
    std::array<std::unique_ptr<Process>, Board::servers> servers_;
};
BELAY_ON_EVERY_VARIANT(K1);

TEST_P(K1, NoReusedBlockIsTouchedWhileServersFreezeAndDie) {
    const Variant& variant = GetParam();
    BELAY_SKIP_IF_SIMULATED("processes");
    BELAY_SKIP_UNLESS_OWNER_SURVIVES();
    const std::size_t requests = setting("BELAY_TEST_KV_REQUESTS", variant.on_library() ? 1000 : 10'000);
    const std::size_t faults = std::min(faults_per_run, requests / 50);
    for (std::size_t index = 0; index < Board::servers; ++index) start(index);
    for (std::size_t fault = 1; fault <= faults; ++fault) {
        wait_until([&] { return board_->finished >= fault * requests / (faults + 1); });
        const std::size_t victim = random_() % Board::servers;
        ASSERT_EQ(servers_[victim]->status(), std::nullopt);
        if (fault % 3 == 0) {
            servers_[victim]->kill();
            start(victim);
            continue;
        }
        // One freeze outlasts every timeout and lifetime.
        servers_[victim]->stop();
        std::this_thread::sleep_for(fault == 2 ? 600ms : 1ms * static_cast<int>(random_() % 40));
        servers_[victim]->resume();
    }
    wait_until([&] { return board_->finished >= requests; });
    board_->closing = true;
    for (const std::unique_ptr<Process>& server : servers_) {
        wait_until([&] { return server->status().has_value(); });
        EXPECT_EQ(server->status(), 0);
    }
    expect_all_right(*board_, requests);
    for (std::size_t outcome = 0; outcome < board_->transfers.size(); ++outcome) {
        RecordProperty(std::string(to_string(static_cast<kv::Outcome>(outcome))),
                       std::to_string(board_->transfers[outcome]));
    }
}

struct SimulatedServer {
    SimulatedServer(Simulation& simulation, Board& board, std::size_t index, const std::string& host)
        : worker({.revoke_grace = 20ms, .simulation = &simulation}),
          engine(worker, host + ":0"),
          server(worker, engine, host + ":0", board, index, simulation.random(1 << 30), 50us) {}

    Worker worker;
    kv::Engine engine;
    ModelServer server;
    Operation<void> running = worker.spawn(server.run());
};

std::uint64_t simulate_servers(std::uint64_t seed, std::size_t requests, Board& board) {
    const std::size_t rails = seed % 4 == 1 ? 3 : 1;
    Simulation simulation({.seed = seed, .native = seed % 4 != 0, .quiesce_time = 1ms, .rails = rails});
    std::list<SimulatedServer> all;
    std::array<SimulatedServer*, Board::servers> servers{};
    const auto start = [&](std::size_t index) {
        servers[index] = &all.emplace_back(simulation, board, index, "host" + std::to_string(all.size()));
    };
    for (std::size_t index = 0; index < Board::servers; ++index) start(index);
    for (std::size_t fault = 1; board.finished < requests; ++fault) {
        const Duration limit = simulation.now() + 60s;
        while (board.finished < std::min(requests, fault * requests / 8) && simulation.now() < limit)
            simulation.step();
        if (simulation.now() >= limit) give_up("the servers make no progress");
        const std::size_t victim = simulation.random(Board::servers);
        Worker& worker = servers[victim]->worker;
        Worker& other = servers[(victim + 1) % Board::servers]->worker;
        const Duration outage =
            simulation.random(4) == 0 ? Duration(60ms) : Duration(simulation.random(3'000'000));
        if (rails > 1) {  // The first rail is every connection's home, until it has been dark for a while.
            simulation.set_rail(other, 0, {.state = SimulatedRail::State::dark});
            simulation.run_for(Duration(simulation.random(40'000'000)));
            simulation.set_rail(other, 0, {});
        }
        if (fault % 3 == 0) {
            simulation.kill(worker);
            start(victim);
        } else if (fault % 3 == 1) {
            simulation.stall(worker);
            simulation.run_for(outage);
            simulation.resume(worker);
        } else {
            simulation.partition(worker, other);
            simulation.run_for(outage);
            simulation.heal(worker, other);
        }
    }
    board.closing = true;
    for (SimulatedServer* server : servers) simulation.run(std::move(server->running));
    const std::uint64_t fingerprint = simulation.fingerprint();
    // A dead server's tasks would go on while another's worker is destroyed.
    for (SimulatedServer& server : all) server.running.cancel();
    return fingerprint;
}

TEST(K1InTheSimulator, NoReusedBlockIsTouchedByLateDevices) {
    constexpr std::size_t requests = 200;
    const std::uint64_t first = setting("BELAY_TEST_SEED", 1), seeds = setting("BELAY_TEST_KV_SEEDS", 20);
    std::array<std::uint64_t, 7> outcomes{};
    for (std::uint64_t seed = first; seed < first + seeds && !HasFailure(); ++seed) {
        SCOPED_TRACE("BELAY_TEST_SEED=" + std::to_string(seed));
        const auto board = std::make_unique<Board>();
        simulate_servers(seed, requests, *board);
        expect_all_right(*board, requests);
        for (std::size_t outcome = 0; outcome < outcomes.size(); ++outcome)
            outcomes[outcome] += board->transfers[outcome];
    }
    for (const kv::Outcome outcome : {kv::Outcome::revoked, kv::Outcome::cancelled, kv::Outcome::timed_out})
        EXPECT_GT(outcomes[static_cast<std::size_t>(outcome)], 0U) << to_string(outcome);
}

TEST(K1InTheSimulator, ASeedRepeatsItsRunAlthoughTicketsAreRandom) {
    const auto run = [] { return simulate_servers(7, 60, *std::make_unique<Board>()); };
    EXPECT_EQ(run(), run());
}

}  // namespace
}  // namespace belay::test
