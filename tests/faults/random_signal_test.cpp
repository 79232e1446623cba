// SIGKILL and SIGSTOP at random moments of mixed traffic, for either end.

#include "faults/traffic.hpp"

#include <csignal>
#include <ctime>

namespace belay::test {
namespace {

using Role = Traffic::Role;

// A timer, because it strikes at any instruction of either process, and not only between the parent's polls.
void signal_self_after(Duration delay, int signal) {
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = signal;
    timer_t timer{};
    ASSERT_EQ(::timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    const itimerspec when{.it_interval = {}, .it_value = {0, delay.count()}};
    ASSERT_EQ(::timer_settime(timer, 0, &when, nullptr), 0);
}

void run_until(Worker& worker, const std::function<bool()>& condition) {
    const auto deadline = Clock::now() + patience;
    while (!condition()) {
        if (Clock::now() > deadline) give_up("it did not happen in time");
        worker.run(worker.sleep(200us));
    }
}

Check all_are(const std::vector<Error>& failures, Errc code) {
    for (const Error& failure : failures) {
        if (Check check = is_error(&failure, code); !check) return check;
    }
    return testing::AssertionSuccess();
}

class RandomSignal : public Faults {
protected:
    using Round = std::function<void(Process& victim, Traffic& traffic)>;

    // Calls `round` with one victim after another, each of which gets `signal` in the midst of its traffic.
    void each_round(Role victims_role, int signal, const Round& round) {
        // Small pieces leave more transfers half-way.
        set_both(&Options::tcp, {.piece_size = 32 * kib});
        const std::size_t first_seed = setting("BELAY_TEST_SEED", std::random_device()());
        const std::size_t rounds = setting("BELAY_TEST_ROUNDS", 20);
        // All are forked first, as UCX cannot be used in a child of a process that is using it.
        std::vector<std::pair<std::string, std::unique_ptr<Process>>> victims(rounds);
        for (std::size_t number = 0; number < rounds; ++number) {
            victims[number].second =
                listen_in_process(victims[number].first, [&](Worker& worker, Listener& door) {
                    Connection connection = worker.run(door.accept());
                    be_victim(worker, connection, victims_role, signal, first_seed + number);
                });
        }
        connect();
        bystander_ = {client, server};
        for (std::size_t seed = first_seed; seed - first_seed < rounds && !HasFailure(); ++seed) {
            SCOPED_TRACE(testing::Message() << "BELAY_TEST_SEED=" << seed);
            const auto [where, victim] = std::move(victims[seed - first_seed]);
            client = get(client_worker->connect(where));
            const Role ours = victims_role == Role::owner ? Role::initiator : Role::owner;
            Traffic traffic(*client_worker, client, ours, seed);
            round(*victim, traffic);
            until([&] { return traffic.over(); });
            expect_bystander_unharmed();
            EXPECT_TRUE(traffic.canaries_intact());
            EXPECT_EQ(client_worker->stats().bytes_held, 0U);
        }
        bystander_ = {};
    }

    void expect_bystander_unharmed() {
        EXPECT_TRUE(talks(bystander_.client, bystander_.server));
        const RemoteRegion region = get(bystander_.client.request_region(20 * kib));
        const Buffer copy = client_worker->allocate(20 * kib);
        get(bystander_.client.write(patterned(*client_worker, 20 * kib, 1), region));
        get(bystander_.client.read(copy, region));
        EXPECT_TRUE(has_pattern(copy.bytes(), 20 * kib, 1));
    }

    void expect_all_lost(const Process& victim, const Traffic& traffic) {
        EXPECT_EQ(exit_status(victim), 128 + SIGKILL);
        EXPECT_TRUE(eventually([&] { return traffic.over(); }, stretched(1s)));
        EXPECT_EQ(traffic.failures().size(), Traffic::lanes + 1);
        EXPECT_TRUE(all_are(traffic.failures(), Errc::peer_lost));
    }

private:
    void be_victim(Worker& worker, Connection& connection, Role role, int signal, std::size_t seed) const {
        std::mt19937_64 random(seed);
        Traffic traffic(worker, connection, role, random());
        const std::size_t leases_before = random() % 12;
        run_until(worker, [&] { return traffic.progress() >= leases_before || traffic.over(); });
        const Duration delay(1 + random() % stretched(2ms).count());
        signal_self_after(delay, signal);
        worker.run(worker.sleep(delay));

        run_until(worker, [&] { return traffic.lanes_running() == 0; });
        // How the connection ended is for the parent to judge.
        static_cast<void>(result_of(worker, connection.close()));
        run_until(worker, [&] { return traffic.over(); });
        EXPECT_TRUE(traffic.canaries_intact());
    }

    Link bystander_;
};
BELAY_ON_EVERY_VARIANT(RandomSignal);

TEST_P(RandomSignal, AKilledInitiatorFailsEverythingPendingAndFreesWhatItBorrowed) {
    BELAY_SKIP_UNLESS_OWNER_SURVIVES();
    each_round(Role::initiator, SIGKILL,
               [this](Process& victim, Traffic& traffic) { expect_all_lost(victim, traffic); });
}

TEST_P(RandomSignal, AKilledOwnerFailsEverythingPendingAndNoReadSucceedsWrongly) {
    each_round(Role::owner, SIGKILL,
               [this](Process& victim, Traffic& traffic) { expect_all_lost(victim, traffic); });
}

TEST_P(RandomSignal, AStoppedInitiatorIsFencedAndTouchesNothingWhenItResumes) {
    if (variant.fences_by_recall()) client_options.revoke_grace = 200ms;
    each_round(Role::initiator, SIGSTOP, [this](Process& victim, Traffic& traffic) {
        until_stopped(victim);
        traffic.recall();
        // On shm, it may have stopped inside one copy.
        const bool may_hold_one = variant.native() && !variant.fences_by_recall();
        until([&] {
            return traffic.lanes_running() == 0 ||
                   (may_hold_one && traffic.lanes_running() == 1 && traffic.buffers_busy() == 1);
        });
        expect_bystander_unharmed();

        victim.resume();
        EXPECT_EQ(exit_status(victim), 0);
        until([&] { return traffic.over(); });
        // Only a fence by recall may cost the connection, and only once the grace is up.
        const bool forced =
            variant.fences_by_recall() && traffic.slowest_revoke() >= client_options.revoke_grace;
        EXPECT_TRUE(all_are(traffic.failures(), Errc::closed) ||
                    (forced && all_are(traffic.failures(), Errc::peer_lost)))
            << traffic.failures().front().message();
    });
}

TEST_P(RandomSignal, AStoppedOwnerHoldsUpNobodyElseAndCarriesOnWhenItResumes) {
    each_round(Role::owner, SIGSTOP, [this](Process& victim, Traffic& traffic) {
        until_stopped(victim);
        expect_bystander_unharmed();
        get(client_worker->sleep(15ms));  // for reads to time out

        victim.resume();
        const std::size_t enough = traffic.progress() + 2 * Traffic::lanes;
        until([&] { return traffic.progress() >= enough || !traffic.failures().empty(); });
        ASSERT_TRUE(traffic.failures().empty()) << traffic.failures().front().message();
        get(client.close());
        EXPECT_EQ(exit_status(victim), 0);
        EXPECT_TRUE(all_are(traffic.failures(), Errc::closed));
    });
}

}  // namespace
}  // namespace belay::test
