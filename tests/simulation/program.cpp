#include "simulation/program.hpp"

#include "simulation/party.hpp"

namespace belay::test {

namespace {

using namespace std::chrono_literals;

constexpr int rounds = 1500;
constexpr std::size_t live_connections = 2;

SimulationOptions simulation_options_for(std::uint64_t seed, Rails rails) {
    return {.seed = seed,
            .native = seed % 3 != 0 || rails == Rails::several,
            .piece_size = std::size_t{64} << (seed / 3 % 5),
            .queue_depth = std::size_t{1} << (seed / 7 % 6),
            .registration_failures = seed % 4 == 0 ? 0.03 : 0,
            .reordering = static_cast<double>(seed / 2 % 3) / 2,
            .quiesce_time = seed / 5 % 2 == 0 ? 0ms : 5ms};
}

class Program {
public:
    Program(std::uint64_t seed, Rails rails)
        : commons_(simulation_options_for(seed, rails)), harsh_(seed % 5 < 3) {
        commons_.rails_fail = rails == Rails::several;
        options_.simulation = &commons_.simulation;
        // Each pool is trimmed twice in this time. The three workers' turns must leave a gap for settle() to
        // see.
        options_.pool_idle_time = 14s;
        options_.message_window = std::size_t{256} << pick(10);
        options_.linger = pick(2) == 0 ? 0s : 1s;
        if (pick(4) == 0) options_.peer_memory_limit = options_.total_peer_memory_limit = 16 * kib;
        commons_.short_of_memory =
            options_.peer_memory_limit < mib || simulation_options_for(seed, rails).registration_failures > 0;
        for (int count = 0; count < 3; ++count) add_host();
    }

    ProgramReport run() {
        for (int round = 0; round < rounds; ++round) play_round();
        wind_down();
        return {commons_.operations, commons_.simulation.fingerprint(), commons_.outcomes};
    }

private:
    struct Host {
        std::optional<Worker> worker;
        std::vector<Party*> parties;
        std::size_t rails = 1;
    };

    using RailOf = std::pair<Host*, std::size_t>;

    std::uint64_t pick(std::uint64_t count) { return commons_.pick(count); }

    void add_host() {
        Host& host = hosts_.emplace_back();
        host.worker.emplace(options_);
        living_.push_back(&host);
        if (!commons_.rails_fail) return;
        host.rails = 2 + pick(3);
        commons_.simulation.set_rail_count(*host.worker, host.rails);
    }

    std::pair<Host*, Host*> two_hosts() {
        const std::size_t first = pick(living_.size());
        return {living_[first], living_[(first + 1 + pick(living_.size() - 1)) % living_.size()]};
    }

    void play_round() {
        // A doomed connection is used for a little longer, as a real program would before it noticed.
        if (!active_.empty() && pick(30) == 0)
            std::erase_if(active_, [](const Party* party) { return party->doomed(); });
        if (active_.size() < 2 * live_connections) connect();
        for (std::uint64_t calls = 1 + pick(2); calls > 0; --calls) active_[pick(active_.size())]->act();
        if (pick(40) == 0) cause_fault();
        if (commons_.rails_fail && pick(12) == 0) trouble_rails();
        if (pick(15) == 0) mend();
        run_steps(pick(std::uint64_t{2} << pick(7)), 1ms);
        for (Party* party : active_) party->collect();
    }

    bool run_steps(std::uint64_t count, Duration horizon) {
        for (; count > 0 && commons_.simulation.step(horizon); --count) commons_.ledger.reuse_idle();
        return count > 0;
    }

    void connect() {
        mend();
        const auto [client, server] = two_hosts();
        Listener listener = server->worker->listen("0.0.0.0:0");
        Party& one = parties_.emplace_back(
            commons_, *client->worker, commons_.simulation.run(client->worker->connect(listener.address())));
        Party& other =
            parties_.emplace_back(commons_, *server->worker, commons_.simulation.run(listener.accept()));
        Party::introduce(one, other);
        client->parties.push_back(&one);
        server->parties.push_back(&other);
        active_.insert(active_.end(), {&one, &other});
    }

    void cause_fault() {
        Simulation& simulation = commons_.simulation;
        const auto [host, other] = two_hosts();
        const std::uint64_t fault = pick(harsh_ ? 12 : 6);
        if (fault < 3) {
            note("stall");
            simulation.stall(*host->worker);
            suspects_.push_back(host);
        } else if (fault < 6) {
            note("partition");
            simulation.partition(*host->worker, *other->worker);
            suspects_.push_back(host);
        } else if (fault < 8) {
            outwait_patience();
        } else if (fault < 10) {
            active_[pick(active_.size())]->leave();
        } else {
            remove(*host, fault == 10);
        }
    }

    // A rail that is dark for a moment only stalls. One that returns after it was given up delivers late.
    void trouble_rails() {
        using State = SimulatedRail::State;
        Host* const host = living_[pick(living_.size())];
        const RailOf rail{host, pick(host->rails)};
        const std::uint64_t trouble = pick(16);
        if (trouble < 5) {
            note(trouble == 0 ? "rail down" : "rail dark");
            set(rail, trouble == 0 ? State::down : State::dark);
            troubled_.push_back(rail);
        } else if (trouble == 5) {
            note("rail dead");
            if (dead_rail_) troubled_.push_back(*dead_rail_);
            dead_rail_ = rail;
            set(rail, State::dark);
        } else if (trouble < 8) {
            mend_rails();
        } else {
            run_for(std::chrono::microseconds(pick(40'000)));
        }
        // Any longer, and a fence might be forced.
        if (commons_.simulation.now() - mended_at_ > 200ms) mend();
    }

    void set(RailOf rail, SimulatedRail::State state) {
        if (rail.first->worker)
            commons_.simulation.set_rail(*rail.first->worker, rail.second, {.state = state});
    }

    void mend_rails() {
        for (const RailOf& rail : std::exchange(troubled_, {})) {
            if (rail != dead_rail_) set(rail, SimulatedRail::State::up);
        }
    }

    void run_for(Duration time) {
        const Duration end = commons_.simulation.now() + time;
        while (commons_.simulation.now() < end && !run_steps(1, end - commons_.simulation.now())) {
        }
    }

    // Past revoke_grace, and perhaps past peer_timeout: what is stalled or cut off may lose its connections.
    void outwait_patience() {
        if (suspects_.empty()) return;
        note("long outage");
        doom_suspects();
        mend_rails();
        run_for(pick(2) == 0 ? 1100ms : 11s);
    }

    void doom_suspects() {
        for (const Host* host : suspects_) {
            for (Party* party : host->parties) party->doom();
        }
    }

    void remove(Host& host, bool by_killing) {
        note(by_killing ? "kill" : "destroy");
        for (Party* party : host.parties) party->on_worker_gone();
        if (by_killing) {
            commons_.simulation.kill(*host.worker);
        } else {
            doom_suspects();  // it may linger for a long time
            mend_partitions_of(host);
            mend_rails();
            host.worker.reset();
        }
        std::erase(living_, &host);
        dead_.push_back(&host);
        add_host();
    }

    void mend_partitions_of(Host& host) {
        for (Host& other : hosts_) {
            if (other.worker) commons_.simulation.heal(*host.worker, *other.worker);
        }
    }

    void mend() {
        mend_rails();
        mended_at_ = commons_.simulation.now();
        for (Host* host : std::exchange(suspects_, {})) {
            if (!host->worker) continue;
            commons_.simulation.resume(*host->worker);
            mend_partitions_of(*host);
        }
    }

    void settle() { insist(run_steps(10'000'000, 2s), "the workers never come to rest"); }

    void wind_down() {
        // A worker never rests while it has a rail to win back.
        if (dead_rail_) troubled_.push_back(*std::exchange(dead_rail_, std::nullopt));
        mend();
        for (Host* host : dead_) host->worker.reset();
        for (bool any = true; any;) {
            settle();
            any = false;
            for (Party& party : parties_) any = party.take_all() || any;
        }
        for (Party& party : parties_) party.stop();
        for (Party& party : parties_) party.drop_all();
        settle();
        for (Party& party : parties_) party.drop_all();
        for (Party& party : parties_) party.check();
        commons_.ledger.close();
        for (const Host* host : living_) {
            insist(holds_nothing(*host->worker));
            insist(host->worker->stats().unhandled_exceptions == 0, "an exception went unhandled");
        }
    }

    void note(const char* fault) { ++commons_.outcomes[std::string("fault: ") + fault]; }

    Commons commons_;
    bool harsh_;
    Options options_;
    std::deque<Host> hosts_;
    std::deque<Party> parties_;
    std::vector<Host*> living_, dead_, suspects_;
    std::vector<Party*> active_;
    std::vector<RailOf> troubled_;
    std::optional<RailOf> dead_rail_;
    Duration mended_at_{};
};

}  // namespace

ProgramReport run_random_program(std::uint64_t seed, Rails rails) { return Program(seed, rails).run(); }

}  // namespace belay::test
