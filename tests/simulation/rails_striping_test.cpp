// How work is spread over rails. Times are virtual, so they show what the logic loses, and no device's speed.
#include "simulation/two_hosts.hpp"

#include <iostream>

namespace belay::test {
namespace {

constexpr std::size_t timed_size = 128 * mib;

enum class Work { write, read, pages };

Operation<void> begin(Work work, Connection& connection, const Buffer& local, const RemoteRegion& remote) {
    if (work != Work::pages)
        return work == Work::write ? connection.write(local, remote) : connection.read(local, remote);
    constexpr std::size_t page = 32 * kib, stride = 37;
    std::vector<Segment> pages;
    for (std::size_t offset = 0; offset < local.size(); offset += page)
        pages.push_back({offset, offset * stride % local.size(), page});
    return connection.write_segments(local, remote, pages);
}

/// The time of the first transfer on a new connection, whose rails have these shares of the line rate.
Duration time_over(const std::vector<double>& speeds, Work work, std::vector<RailStats>* rails = nullptr) {
    TwoHosts hosts(TwoHosts::timed(speeds.size()));
    for (std::size_t rail = 0; rail < speeds.size(); ++rail)
        hosts.set_both(rail, {.bytes_per_second = speeds[rail] * TwoHosts::line_rate});
    hosts.connect();
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(timed_size));
    const Duration time =
        hosts.time_of(begin(work, hosts.client, hosts.client_worker.allocate(timed_size), remote));
    if (rails != nullptr) *rails = hosts.client.rails();
    return time;
}

double ratio(Duration one, Duration other) {
    return static_cast<double>(one.count()) / static_cast<double>(other.count());
}

TEST(Striping, EightRailsCarryNearlyEightTimesWhatOneDoesAndASlowOneGetsLess) {
    for (const auto& [work, name] :
         {std::pair(Work::write, "write"), {Work::read, "read"}, {Work::pages, "pages"}}) {
        SCOPED_TRACE(name);
        const Duration alone = time_over({1}, work);
        EXPECT_NEAR(timed_size / std::chrono::duration<double>(alone).count() / TwoHosts::line_rate, 1, 0.01);
        const double equal = ratio(alone, time_over(std::vector<double>(8, 1), work));
        std::vector<RailStats> rails;
        const double one_slow = ratio(alone, time_over({1, 1, 1, 0.1, 1, 1, 1, 1}, work, &rails));
        std::cout << name << ": 8 equal rails carry " << equal
                  << " times what one does, and with one at a tenth " << one_slow << '\n';
        EXPECT_GE(equal, 7.5);
        EXPECT_GE(one_slow, 6.5);
        const auto carried = [&](std::size_t rail) {
            return rails[rail].bytes_written + rails[rail].bytes_read;
        };
        EXPECT_GT(carried(3), 0U);
        EXPECT_LT(carried(3), carried(4) / 5);
    }
}

TEST(Striping, ASlowRailOfAnySpeedAddsToTheOthers) {
    const Duration alone = time_over({1}, Work::write);
    for (const double speed : {0.7, 0.5, 0.35, 0.3, 0.2}) {
        EXPECT_GE(ratio(alone, time_over({1, speed}, Work::write)), 0.95 * (1 + speed)) << speed;
    }
}

TEST(Striping, ARailThatSpeedsUpAgainGetsItsShareBack) {
    TwoHosts hosts(TwoHosts::timed(2));
    hosts.set_line_rate(2);
    hosts.set_both(1, {.bytes_per_second = TwoHosts::line_rate / 100});
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(32 * mib);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
    hosts.simulation.run(hosts.client.write(local, remote));
    EXPECT_LT(hosts.client.rails()[1].bytes_written, local.size() / 10);

    hosts.set_line_rate(2);
    hosts.simulation.run_for(100ms);
    const std::uint64_t before = hosts.client.rails()[1].bytes_written;
    hosts.simulation.run(hosts.client.write(local, remote));
    EXPECT_GT(hosts.client.rails()[1].bytes_written - before, local.size() * 2 / 5);
}

TEST(Striping, ARailThatTakesLongerThanTheTimeoutOverOneStripeIsKeptInTheEnd) {
    TwoHosts hosts(TwoHosts::timed(2));
    hosts.set_line_rate(2);
    hosts.set_both(1, {.bytes_per_second = 4e6});
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(4 * mib);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
    for (int round = 0; round < 12; ++round) {
        hosts.simulation.run(hosts.client.write(local, remote));
        hosts.simulation.run_for(1s);
    }
    EXPECT_GT(hosts.client.rails()[1].bytes_written, 0U);
    EXPECT_LE(hosts.client.rails()[1].failures, 8U) << "each end has four false alarms at most";
}

TEST(Striping, SmallWorkAndMessagesLeaveTheOtherRailsAlone) {
    TwoHosts hosts(TwoHosts::timed(4), {.pool_idle_time = Duration::max()});
    hosts.set_line_rate(4);
    hosts.connect();
    const auto others = [](const Connection& connection) {
        std::uint64_t total = 0;
        for (const RailStats& rail : connection.rails())
            total += rail.device != "sim0" ? rail.bytes_sent + rail.bytes_written + rail.bytes_read : 0;
        return total;
    };
    hosts.simulation.run_for(1s);
    const std::uint64_t before = others(hosts.client) + others(hosts.server);

    const Buffer local = hosts.client_worker.allocate(16 * kib);
    for (int round = 0; round < 20; ++round) {
        const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
        hosts.simulation.run(hosts.client.write(local, remote));
        hosts.simulation.run(hosts.client.read(local, remote));
        hosts.simulation.run(hosts.client.fetch_add(remote, 1));
        hosts.simulation.run(hosts.client.send(local));
        hosts.simulation.run(hosts.server.receive());
    }
    EXPECT_EQ(hosts.client.rails()[0].bytes_written, 20 * local.size());
    EXPECT_EQ(others(hosts.client) + others(hosts.server), before);
    hosts.simulation.run_for(1min);
    EXPECT_FALSE(hosts.simulation.step(1h)) << "an idle connection keeps a worker awake";
}

TEST(Striping, TheRailsNearestToEitherEndsMemoryGetWorkFirst) {
    TwoHosts hosts(TwoHosts::timed(4));
    hosts.set_line_rate(4);
    hosts.simulation.set_rail(hosts.client_worker, 0,
                              {.bytes_per_second = TwoHosts::line_rate, .distance = 2});
    hosts.simulation.set_rail(hosts.server_worker, 2,
                              {.bytes_per_second = TwoHosts::line_rate, .distance = 2});
    hosts.connect();
    const Buffer local = hosts.client_worker.allocate(32 * mib);
    const RemoteRegion remote = hosts.share(hosts.server_worker.allocate(local.size()));
    hosts.simulation.run_for(1ms);
    for (int round = 0; round < 10; ++round)
        hosts.simulation.run(hosts.client.write(local.slice(0, mib), remote));
    EXPECT_EQ(hosts.client.rails()[1].bytes_written + hosts.client.rails()[3].bytes_written, 10 * mib);

    hosts.simulation.run(hosts.client.write(local, remote));
    for (const RailStats& rail : hosts.client.rails()) EXPECT_GT(rail.bytes_written, local.size() / 8);
}

TEST(Striping, ALeaseIsStripedWhileItsOwnerIsStalled) {
    TwoHosts hosts(TwoHosts::timed(4));
    hosts.set_line_rate(4);
    hosts.connect();
    const Buffer memory = hosts.server_worker.allocate(8 * mib);
    hosts.simulation.run(hosts.server.offer(memory));
    hosts.simulation.stall(hosts.server_worker);
    const RemoteRegion remote = hosts.simulation.run(hosts.client.receive_region());
    hosts.simulation.run(hosts.client.write(patterned(hosts.client_worker, memory.size(), 1), remote));
    EXPECT_TRUE(has_pattern(memory, memory.size(), 1));
    for (const RailStats& rail : hosts.client.rails()) EXPECT_GT(rail.bytes_written, memory.size() / 8);
}

TEST(R1, ANotificationFollowsAllOfItsWriteAndAFenceCoversEveryRail) {
    for_seeds([](std::uint64_t seed) {
        TwoHosts hosts({.seed = seed, .rails = 4});
        hosts.set_both(2, {.bytes_per_second = 20e6});
        hosts.connect();
        const Buffer memory = hosts.server_worker.allocate(512 * kib);
        const RemoteRegion remote = hosts.share(memory);
        const Operation<void> first =
            hosts.client.write(patterned(hosts.client_worker, memory.size(), 1), remote, {.notify = 7});
        EXPECT_EQ(hosts.simulation.run(hosts.leases[0].notification()), 7U);
        EXPECT_TRUE(has_pattern(memory, memory.size(), 1));

        Operation<void> second = hosts.client.write(patterned(hosts.client_worker, memory.size(), 2), remote);
        hosts.simulation.run_for(100us);
        hosts.simulation.run(hosts.leases[0].revoke());
        fill(memory, 0);
        static_cast<void>(hosts.finish(std::move(second)));
        hosts.simulation.run_for(1s);
        EXPECT_TRUE(filled_with(memory, 0));
    });
}

TEST(R1, AnAbandonedWriteOnASlowRailNeverLandsOnALaterOne) {
    for_seeds([](std::uint64_t seed) {
        TwoHosts hosts({.seed = seed, .rails = 3});
        hosts.set_both(1, {.bytes_per_second = 2e6});
        hosts.connect();
        const Buffer memory = hosts.server_worker.allocate(64 * kib);
        const RemoteRegion remote = hosts.share(memory);
        hosts.simulation.run_for(10ms);
        hosts.client.write(patterned(hosts.client_worker, memory.size(), 1), remote).detach();
        const Buffer later = patterned(hosts.client_worker, memory.size(), 2);
        const std::size_t piece = seed % 2 == 0 ? memory.size() : 128;
        std::vector<Operation<void>> writes;
        for (std::size_t offset = 0; offset < memory.size(); offset += piece)
            writes.push_back(hosts.client.write(later.slice(offset, piece), remote.slice(offset, piece)));
        for (Operation<void>& write : writes) hosts.simulation.run(std::move(write));
        hosts.simulation.run_for(1s);
        EXPECT_TRUE(has_pattern(memory, memory.size(), 2));
    });
}

}  // namespace
}  // namespace belay::test
