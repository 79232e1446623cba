// Rails that go dark, and return.
#include "simulation/two_hosts.hpp"
#include "support/captured_log.hpp"

#include <iostream>
#include <set>

namespace belay::test {
namespace {

constexpr SimulatedRail dark{.state = SimulatedRail::State::dark};

/// Returns the longest time in which no write finished, when one of 8 rails meets this fate under load.
Duration longest_pause(std::size_t rail, SimulatedRail::State fate, std::size_t size, Duration when) {
    TwoHosts hosts(TwoHosts::timed(8));
    for (std::size_t each = 0; each < 8; ++each) hosts.set_both(each, {.bytes_per_second = 1e9});
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(size);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(size));
    for (when += hosts.simulation.now(); hosts.simulation.now() < when;)
        hosts.simulation.run(hosts.client.write(local, remote));

    hosts.simulation.set_rail(hosts.server_worker, rail, {.state = fate});
    Duration longest{};
    for (int writes = 0; writes < 20; ++writes)
        longest = std::max(longest, hosts.time_of(hosts.client.write(local, remote)));
    EXPECT_EQ(hosts.client.rails()[rail].failures, 1U);
    EXPECT_EQ(TwoHosts::rails_up(hosts.client), 7U);
    return longest;
}

TEST(Failover, WorkMovesAgainWithin50MillisecondsOfARailsDeath) {
    Duration after_silence{}, after_event{};
    for (const Duration when : {200us, 2600us, 5100us}) {
        for (const auto& [rail, size] : {std::pair(0U, 4 * kib), {0U, 4 * mib}, {5U, 4 * mib}}) {
            after_silence =
                std::max(after_silence, longest_pause(rail, SimulatedRail::State::dark, size, when));
            after_event = std::max(after_event, longest_pause(rail, SimulatedRail::State::down, size, when));
        }
    }
    std::cout << "work moves again after " << after_silence / 1us << " us of silence, or "
              << after_event / 1us << " us after a port event\n";
    EXPECT_LT(after_silence, 50ms);
    EXPECT_LT(after_event, 15ms);
}

TEST(Failover, AMessageArrivesWithin50MillisecondsOfItsRailsDeath) {
    TwoHosts hosts(TwoHosts::timed(2));
    hosts.connect();
    hosts.simulation.run_for(1s);
    hosts.set_both(0, dark);
    const Duration start = hosts.simulation.now();
    hosts.client.send("late").detach();
    EXPECT_EQ(hosts.next_text(), "late");
    EXPECT_LT(hosts.simulation.now() - start, 50ms);
}

TEST(Failover, MessagesArriveOnceAndInOrderWhileEachRailDiesInTurn) {
    for_seeds([](std::uint64_t seed) {
        TwoHosts hosts({.seed = seed, .rails = 3});
        hosts.connect();
        constexpr std::uint64_t rounds = 7, batch = 40;
        const auto size_of = [](std::uint64_t number) { return 1 + (number * number * 131 % (20 * kib)); };
        for (std::uint64_t round = 0; round < rounds; ++round) {
            for (std::uint64_t number = round * batch; number < (round + 1) * batch; ++number) {
                for (Connection* from : {&hosts.client, &hosts.server})
                    from->send(pattern(size_of(number), number), {number}).detach();
            }
            hosts.simulation.run_for(std::chrono::microseconds(hosts.simulation.random(300)));
            for (const std::uint64_t rail : {round, round + 1}) hosts.set_both(rail % 3, dark);
            for (std::uint64_t number = round * batch; number < (round + 1) * batch; ++number) {
                for (Connection* to : {&hosts.client, &hosts.server}) {
                    const Message message = hosts.simulation.run(to->receive());
                    ASSERT_EQ(message.tag(), number);
                    ASSERT_TRUE(has_pattern(message.bytes(), size_of(number), number));
                }
            }
            for (const std::uint64_t rail : {round, round + 1}) hosts.set_both(rail % 3, {});
            hosts.until_up(3);
        }
        for (const RailStats& rail : hosts.client.rails()) EXPECT_GT(rail.failures, 0U);
        hosts.simulation.run(hosts.client.close());
        EXPECT_TRUE(failed(hosts.finish(hosts.server.receive()), Errc::closed));
    });
}

TEST(R2, NothingIsRepeatedUntilTheOwnerHasHaltedTheRailAndWhatComesLateLandsNowhere) {
    for_seeds([](std::uint64_t seed) {
        TwoHosts hosts({.seed = seed, .quiesce_time = seed % 2 * 5ms, .rails = 2});
        hosts.connect();
        const Buffer memory = hosts.server_worker.allocate(128 * kib);
        const RemoteRegion remote = hosts.share(memory);
        hosts.simulation.run_for(10ms);
        hosts.simulation.stall(hosts.server_worker);
        hosts.set_both(1, dark);
        Operation<void> first = hosts.client.write(patterned(hosts.client_worker, memory.size(), 1), remote);
        hosts.simulation.run_for(500ms);
        EXPECT_FALSE(first.ready());
        EXPECT_EQ(hosts.client.rails()[1].state, RailState::failing_over);
        EXPECT_EQ(hosts.client.rails()[1].bytes_repeated, 0U);

        hosts.simulation.resume(hosts.server_worker);
        hosts.simulation.run(std::move(first));
        EXPECT_TRUE(has_pattern(memory, memory.size(), 1));
        EXPECT_GT(hosts.client.rails()[1].bytes_repeated, 0U);
        hosts.simulation.run(hosts.client.write(patterned(hosts.client_worker, memory.size(), 2), remote));
        hosts.set_both(1, {});
        hosts.simulation.run_for(1s);
        EXPECT_TRUE(has_pattern(memory, memory.size(), 2));
    });
}

TEST(R2, AnAtomicIsNeverRepeatedAndLaterOnesGoOn) {
    std::set<std::uint64_t> values_seen;
    for (std::uint64_t seed = 1; seed <= 60; ++seed) {
        TwoHosts hosts({.seed = seed, .rails = 2});
        hosts.connect();
        const RemoteRegion word = hosts.share(hosts.server_worker.allocate(8));
        hosts.simulation.run_for(10ms);
        Operation<std::uint64_t> adding = hosts.client.fetch_add(word, 1);
        for (std::uint64_t steps = seed % 3; steps > 0; --steps) hosts.simulation.step();
        hosts.set_both(0, dark);
        const Result<std::uint64_t> result = hosts.finish(std::move(adding));
        EXPECT_TRUE(failed(result, {Errc::device_error, Effect::unknown}));
        EXPECT_TRUE(failed(result, {Errc::device_error, "its rail failed"}));
        const std::uint64_t value = hosts.simulation.run(hosts.client.fetch_add(word, 10));
        values_seen.insert(value);
        hosts.set_both(0, {});
        hosts.until_up(2);
        EXPECT_EQ(hosts.simulation.run(hosts.client.fetch_add(word, 0)), value + 10);
    }
    EXPECT_EQ(values_seen, (std::set<std::uint64_t>{0, 1}));
}

TEST(Failover, ALeaseThatIsRevokedMeanwhileIsNeverWrittenAfterwards) {
    for_seeds([](std::uint64_t seed) {
        for (const std::size_t size : {std::size_t{64}, 256 * kib}) {
            TwoHosts hosts({.seed = seed, .rails = 2});
            hosts.connect();
            const Buffer memory = hosts.server_worker.allocate(size);
            const RemoteRegion remote = hosts.share(memory);
            hosts.set_both(0, dark);
            Operation<void> writing = hosts.client.write(patterned(hosts.client_worker, size, 1), remote);
            hosts.simulation.run_for(std::chrono::milliseconds(hosts.simulation.random(35)));
            EXPECT_LT(hosts.time_of(hosts.leases[0].revoke()), 100ms);
            fill(memory, 0);
            hosts.set_both(0, {});
            if (const Result<void> result = hosts.finish(std::move(writing)); !result) {
                EXPECT_TRUE(failed(result, Errc::revoked));
            }
            hosts.until_up(2);
            hosts.simulation.run_for(1s);
            EXPECT_TRUE(filled_with(memory, 0));
            EXPECT_EQ(hosts.server.counters().forced_fences, 0U);
        }
    });
}

// The recall is stuck on the dark rail, and the owner has withdrawn its keys by the time that it halts it.
TEST(Failover, NothingIsRepeatedWithAKeyThatWasWithdrawnMeanwhile) {
    for_seeds([](std::uint64_t seed) {
        TwoHosts hosts({.seed = seed, .rails = 2});
        hosts.connect();
        const Buffer memory = hosts.server_worker.allocate(mib);
        const RemoteRegion remote = hosts.share(memory);
        hosts.simulation.run_for(10ms);
        hosts.set_both(0, dark);
        const std::size_t size = seed % 2 == 0 ? 64 : memory.size();
        Operation<void> writing = hosts.client.write(patterned(hosts.client_worker, size, 1), remote);
        Operation<void> revoking = hosts.leases[0].revoke();
        hosts.simulation.run_for(1ms);
        hosts.simulation.stall(hosts.server_worker);
        hosts.simulation.run_for(2s);
        hosts.simulation.resume(hosts.server_worker);
        hosts.simulation.run(std::move(revoking));
        EXPECT_TRUE(failed(hosts.finish(std::move(writing)), Errc::revoked));
        hosts.client.send("still there").detach();
        EXPECT_EQ(hosts.next_text(), "still there");
    });
}

TEST(Failover, AWordIsLentForAtomicsThroughTheFirstDeviceWhereverTheHomeIs) {
    TwoHosts hosts({.rails = 2});
    hosts.connect();
    hosts.set_both(0, dark);
    hosts.client.send("ping").detach();
    EXPECT_EQ(hosts.next_text(), "ping");
    hosts.set_both(0, {});
    hosts.until_up(2);
    const RemoteRegion word = hosts.share(hosts.server_worker.allocate(8));
    hosts.simulation.run_for(10ms);
    hosts.simulation.run(hosts.client.write(hosts.client_worker.allocate(8), word));
    EXPECT_EQ(hosts.client.rails()[0].bytes_written, 8U);

    // A large lease has a key to the home too, where this write goes. The atomic has to follow it from afar.
    const RemoteRegion large = hosts.share(hosts.server_worker.allocate(mib));
    hosts.simulation.run_for(10ms);
    const Buffer seven = hosts.client_worker.allocate(8);
    seven.store(std::uint64_t{7});
    hosts.simulation.run(hosts.client.write(seven, large));
    EXPECT_EQ(hosts.client.rails()[1].bytes_written, 8U);
    EXPECT_EQ(hosts.finish(hosts.client.fetch_add(large, 1)).value(), 7U);
}

TEST(Failover, ARailThatCannotBeHaltedEndsItsConnection) {
    TwoHosts hosts({.quiesce_time = 20s, .rails = 2}, {.peer_timeout = 1s});
    hosts.connect();
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(8));
    hosts.set_both(0, dark);
    hosts.client.write(hosts.client_worker.allocate(8), remote).detach();
    const Duration start = hosts.simulation.now();
    EXPECT_FALSE(hosts.finish(hosts.client.receive()));
    EXPECT_LT(hosts.simulation.now() - start, 2s);
    hosts.simulation.run_for(20s);
}

TEST(Failover, ARailRejoinsWhenItIsBackAndCarriesOldLeasesAgain) {
    const CapturedLog log;
    TwoHosts hosts(TwoHosts::timed(2));
    hosts.set_line_rate(2);
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(16 * mib);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
    hosts.set_both(1, dark);
    hosts.simulation.run(hosts.client.write(local, remote));
    hosts.simulation.run_for(1min);
    EXPECT_EQ(hosts.client.rails()[1].state, RailState::down);
    EXPECT_TRUE(log.has_once({"warning: ", "from sim1 to sim1", "failing over: it has stopped answering"}));
    EXPECT_TRUE(log.has_once({"warning: ", "from sim1 to sim1", "failing over: the peer has given it up"}));

    hosts.set_line_rate(2);
    const Duration back = hosts.simulation.now();
    hosts.until_up(2);
    EXPECT_LT(hosts.simulation.now() - back, 2s);
    hosts.simulation.run(hosts.client.write(local, remote));
    EXPECT_GT(hosts.client.rails()[1].bytes_written, local.size() / 3);

    hosts.simulation.run(hosts.client.close());
    hosts.simulation.run_for(1s);
    const RailStats rail = hosts.client.rails().at(1);
    EXPECT_TRUE(log.has_once(
        {"info: ", "from sim1", "wrote " + std::to_string(rail.bytes_written) + " bytes", "failed 1 times"}));
}

TEST(Failover, AnOutageOfAllRailsCostsNoneAndTheConnectionEndsOnlyWithItsLast) {
    TwoHosts hosts({.rails = 3});
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(256 * kib);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
    for (std::size_t rail = 0; rail < 3; ++rail) hosts.set_both(rail, dark);
    Operation<void> writing = hosts.client.write(local, remote);
    hosts.simulation.run_for(3s);
    for (std::size_t rail = 0; rail < 3; ++rail) hosts.set_both(rail, {});
    hosts.simulation.run(std::move(writing));
    for (const RailStats& rail : hosts.client.rails()) EXPECT_EQ(rail.failures, 0U);

    for (const std::size_t rail : {0U, 1U}) {
        hosts.set_both(rail, dark);
        hosts.simulation.run(hosts.client.write(local, remote));
    }
    hosts.simulation.run_for(1min);
    hosts.simulation.run(hosts.client.write(local, remote));
    hosts.set_both(2, dark);
    const Duration start = hosts.simulation.now();
    EXPECT_TRUE(failed(hosts.finish(hosts.client.write(local, remote)), Errc::peer_lost));
    EXPECT_LE(hosts.simulation.now() - start, Options().peer_timeout);
}

TEST(Failover, ARailThatWasGivenUpRejoinsEvenIfTheLastHasGoneDarkSince) {
    TwoHosts hosts({.rails = 2});
    hosts.connect();
    hosts.set_both(0, dark);
    hosts.client.send("first").detach();
    hosts.simulation.run(hosts.server.receive());
    hosts.set_both(1, dark);
    hosts.client.send("second").detach();
    hosts.simulation.run_for(2s);
    hosts.set_both(0, {});
    EXPECT_EQ(hosts.next_text(), "second");
}

}  // namespace
}  // namespace belay::test
