// Two rails of real queue pairs, which are cut and healed.

#include "faults/footprint.hpp"
#include "faults/network.hpp"
#include "faults/peer.hpp"

#include <sys/resource.h>

#include <array>
#include <cstdlib>

namespace belay::test {
namespace {

class Rails : public Faults {
protected:
    void SetUp() override {
        if (variant.transport != "verbs" || !variant.native()) GTEST_SKIP() << "these are about native verbs";
        links_ = {cuttable_links(), cuttable_links("BELAY_TEST_SECOND_RAIL")};
        if (links_[0].empty() || links_[1].empty())
            GTEST_SKIP() << "BELAY_TEST_SECOND_RAIL names no second pair of devices";
        client_options.verbs.devices = {links_[0].front().device, links_[1].front().device};
        server_options.verbs.devices = {links_[0].back().device, links_[1].back().device};
    }
    void TearDown() override {
        for (std::size_t rail = 0; rail < cut_.size(); ++rail) {
            if (cut_[rail]) cut(rail, false);
        }
        Faults::TearDown();
    }

    void cut(std::size_t rail, bool cut = true) {
        cut_.at(rail) = cut;
        ASSERT_TRUE(set_cut(links_.at(rail), cut));
    }
    void heal(std::size_t rail) {
        cut(rail, false);
        until_up(rail);
    }
    void until_up(std::size_t rail) {
        until([&] {
            return client.rails()[rail].state == RailState::up && server.rails()[rail].state == RailState::up;
        });
    }
    /// Returns the rail that carries the client's frames.
    std::size_t home() {
        const std::uint64_t before = client.rails()[0].bytes_sent;
        get(client.send(std::string(8 * kib, 'x')));
        get(server.receive());
        return client.rails()[0].bytes_sent - before >= 8 * kib ? 0 : 1;
    }
    void expect_write(const Loan& loan, const Buffer& memory, std::uint64_t seed) {
        get(client.write(patterned(*client_worker, memory.size(), seed), loan.region));
        EXPECT_TRUE(has_pattern(memory, memory.size(), seed));
    }
    void revoke_during_failover();
    const std::string& interface_of(std::size_t rail) const { return links_.at(rail).front().interface; }

private:
    std::array<std::vector<DeviceLink>, 2> links_;
    std::array<bool, 2> cut_{};
};
BELAY_ON_EVERY_VARIANT(Rails);

void Rails::revoke_during_failover() {
    connect();
    const std::size_t rail = home();
    const Buffer large = server_worker->allocate(2 * mib), small = server_worker->allocate(kib);
    std::array loans{share(large), share(small)};
    expect_write(loans[0], large, 1);
    cut(rail);
    std::array writes{client.write(patterned(*client_worker, large.size(), 2), loans[0].region),
                      client.write(patterned(*client_worker, small.size(), 2), loans[1].region)};
    std::array revokes{loans[0].lease.revoke(), loans[1].lease.revoke()};
    get(std::move(revokes[0]));
    fill(large, canary);
    get(std::move(revokes[1]));
    fill(small, canary);
    EXPECT_GT(client.rails()[rail].bytes_repeated, 0U);

    heal(rail);
    if (const Result<void> result = finish(std::move(writes[0])); !result) {
        EXPECT_TRUE(failed(result, Errc::revoked));
    }
    EXPECT_TRUE(fails(std::move(writes[1]), Errc::revoked));
    get(client_worker->sleep(600ms));  // Soft-RoCE would have sent the lost packets again by now.
    EXPECT_TRUE(filled_with(large, canary));
    EXPECT_TRUE(filled_with(small, canary));
    EXPECT_TRUE(still_connected());
}

TEST_P(Rails, MessagesAndAnOldLeaseOutliveEachRailInTurn) {
    connect();
    const Buffer memory = server_worker->allocate(2 * mib);
    const Loan loan = share(memory);
    for (std::uint64_t round = 0; round < 2; ++round) {
        const std::size_t rail = home();
        constexpr std::uint64_t messages = 40;
        for (std::uint64_t number = 0; number < messages; ++number) {
            if (number == messages / 2) cut(rail);
            client.send(pattern(number * 500, number), {number}).detach();
            server.send(pattern(number * 500, number), {number}).detach();
        }
        expect_write(loan, memory, round + 1);
        for (std::uint64_t number = 0; number < messages; ++number) {
            for (Connection* end : {&client, &server}) {
                const Message message = get(end->receive());
                ASSERT_EQ(message.tag(), number);
                ASSERT_TRUE(has_pattern(message.bytes(), number * 500, number));
            }
        }
        EXPECT_GT(client.rails()[rail].bytes_repeated, 0U);

        heal(rail);
        const std::uint64_t before = client.rails()[rail].bytes_read;
        const Buffer copy = client_worker->allocate(memory.size());
        until([&] {
            get(client.read(copy, loan.region));
            return client.rails()[rail].bytes_read > before;
        });
        EXPECT_TRUE(same(copy, memory));
    }
}

TEST_P(Rails, ALeaseRevokedDuringTheFailoverIsNeverWrittenAfterwards) { revoke_during_failover(); }

TEST_P(Rails, NorIsOneWhoseKeysAreRegistrations) {
    server_options.verbs.memory_windows = false;
    revoke_during_failover();
}

TEST_P(Rails, AnAtomicInFlightFailsAndTheOwnersWorkerPerformsLaterOnes) {
    connect();
    const Loan loan = share(server_worker->allocate(8), {.access = Access::all});
    EXPECT_EQ(get(client.fetch_add(loan.region, 1)), 0U);
    EXPECT_EQ(server.counters().atomics_by_peer, 0U);
    const std::size_t rail = home();
    cut(rail);
    EXPECT_TRUE(fails(client.fetch_add(loan.region, 10), {Errc::device_error, Effect::unknown}));
    heal(rail);
    EXPECT_EQ(get(client.fetch_add(loan.region, 100)), 1U);
    EXPECT_EQ(server.counters().atomics_by_peer, 1U);
}

TEST_P(Rails, MemoryThatIsSlowToRegisterFollowsItsWorkToAnotherDevice) {
    connect();
    const Buffer source = adopted(9 * mib).slice(0, kib), memory = adopted(9 * mib).slice(0, kib);
    const Loan loan = share(memory);
    get(client.write(source, loan.region));
    const std::size_t rail = home();
    cut(rail);
    write_pattern(source, 1);
    get(client.write(source, loan.region));
    EXPECT_TRUE(has_pattern(memory, kib, 1));
    EXPECT_EQ(client.rails()[rail].bytes_repeated, kib);
}

TEST_P(Rails, MemoryThatOnlyOneDeviceCanPinGoesOverItsRail) {
    const Process child([this] {
        rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
        ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        ASSERT_TRUE(drop_capabilities());
        connect();
        const Buffer memory = server_worker->allocate(2 * mib);
        const Loan loan = share(memory);
        until([&] {
            expect_write(loan, memory, 1);
            return client.rails()[0].bytes_written > 0 && client.rails()[1].bytes_written > 0;
        });
        std::vector<Buffer> sources;
        for (const std::size_t size : {4 * mib, 9 * mib}) {  // The second is registered on another thread.
            const Buffer source = sources.emplace_back(adopted(size)).slice(0, memory.size());
            limit.rlim_cur = Footprint::now().pinned_bytes + size + mib;
            ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
            const std::vector<RailStats> before = client.rails();
            for (const std::uint64_t seed : {size, size + 1}) {
                write_pattern(source, seed);
                get(client.write(source, loan.region));
                EXPECT_TRUE(has_pattern(memory, memory.size(), seed));
            }
            EXPECT_NE(client.rails()[0].bytes_written == before[0].bytes_written,
                      client.rails()[1].bytes_written == before[1].bytes_written);
        }
        EXPECT_TRUE(fails(client.write(adopted(9 * mib).slice(0, mib), loan.region), Errc::out_of_memory));
    });
    EXPECT_EQ(exit_status(child), 0);
}

TEST_P(Rails, AHandshakeGetsPastADeadRailWhichJoinsLater) {
    cut(0);
    listen();
    client = get(client_worker->connect(listener.address()));
    server = get(listener.accept());
    EXPECT_TRUE(still_connected());
    EXPECT_EQ(client.rails()[0].state, RailState::down);
    heal(0);
}

// In a child, as there is no way back from the namespaces.
TEST_P(Rails, TheConnectionOutlivesTheHandshakesNetworkAndStillNoticesALostHost) {
    set_both(&Options::peer_timeout, 2s);
    const Process child([this] {
        const std::optional<Network> management = Network::make({});
        ASSERT_TRUE(management);
        start();
        management->enter(Network::far);
        listener = server_worker->listen("verbs://" + management->host(Network::far) + ":0");
        management->enter(Network::near);
        connect();
        management->cut();
        get(client_worker->sleep(3s));
        EXPECT_TRUE(still_connected());
        management->leave();
        for (const std::size_t rail : {0U, 1U}) cut(rail);
        EXPECT_TRUE(fails(client.receive(),
                          {Errc::peer_lost, "has not answered within the peer_timeout of 2000 ms"}));
        for (const std::size_t rail : {0U, 1U}) cut(rail, false);
    });
    EXPECT_EQ(exit_status(child), 0);
}

// No probe is sent while nothing is owed, so only the port's event can tell.
TEST_P(Rails, AnIdleRailGoesDownAndUpWithItsPort) {
    connect();
    get(client_worker->sleep(500ms));
    const auto set_link = [this](const char* state) {
        ASSERT_EQ(std::system(("ip link set " + interface_of(1) + " " + state).c_str()), 0);
    };
    set_link("down");
    until([this] { return client.rails()[1].state == RailState::down; });
    set_link("up");
    until_up(1);
    EXPECT_EQ(client.rails()[0].failures, 0U);
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
