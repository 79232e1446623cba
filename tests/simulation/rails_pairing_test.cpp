// How two ends find out which of their devices reach each other.
#include "simulation/two_hosts.hpp"

#include <set>

namespace belay::test {
namespace {

using Pairs = std::set<std::string>;

Pairs pairs_up(const Connection& connection) {
    Pairs pairs;
    for (const RailStats& rail : connection.rails()) {
        if (rail.state == RailState::up) pairs.insert(rail.device + "-" + rail.peer_device);
    }
    return pairs;
}

void expect_striped(TwoHosts& hosts) {
    const Buffer memory = hosts.server_worker.allocate(mib);
    hosts.simulation.run(hosts.client.write(patterned(hosts.client_worker, mib, 1), hosts.share(memory)));
    EXPECT_TRUE(has_pattern(memory, mib, 1));
    for (const RailStats& rail : hosts.client.rails())
        EXPECT_EQ(rail.bytes_written > 0, rail.state == RailState::up);
}

TEST(Pairing, FindsTheRailsOfSubnetsThatTheEndsListInDifferentOrders) {
    for (unsigned shift = 0; shift < 8; ++shift) {
        TwoHosts hosts({.seed = shift, .rails = 8});
        Pairs expected;
        for (unsigned rail = 0; rail < 8; ++rail) {
            hosts.simulation.set_rail(hosts.client_worker, rail, {.subnet = rail});
            hosts.simulation.set_rail(hosts.server_worker, (rail + shift) % 8, {.subnet = rail});
            expected.insert("sim" + std::to_string(rail) + "-sim" + std::to_string((rail + shift) % 8));
        }
        hosts.connect();
        EXPECT_EQ(pairs_up(hosts.client), expected);
        expect_striped(hosts);
    }
}

TEST(Pairing, UsesEveryDeviceOfEndsThatHaveDifferentNumbers) {
    for (const auto& [client, server] : {std::pair(4U, 2U), {1U, 3U}, {3U, 8U}, {32U, 32U}}) {
        TwoHosts hosts({});
        hosts.simulation.set_rail_count(hosts.client_worker, client);
        hosts.simulation.set_rail_count(hosts.server_worker, server);
        hosts.connect();
        std::set<std::string> own, peers;
        for (const RailStats& rail : hosts.client.rails()) {
            own.insert(rail.device);
            peers.insert(rail.peer_device);
        }
        EXPECT_EQ(hosts.client.rails().size(), std::max(client, server));
        EXPECT_EQ(own.size(), client);
        EXPECT_EQ(peers.size(), server);
        expect_striped(hosts);
    }
}

TEST(Pairing, GoesOnWithoutDevicesThatAreDeadAtFirstAndTakesThemLater) {
    TwoHosts hosts({.rails = 4});
    hosts.simulation.set_rail(hosts.server_worker, 0, {.state = TwoHosts::State::dark});
    hosts.simulation.set_rail(hosts.server_worker, 2, {.state = TwoHosts::State::down});
    hosts.connect(2);
    EXPECT_EQ(pairs_up(hosts.client), (Pairs{"sim1-sim1", "sim3-sim3"}));
    expect_striped(hosts);
    hosts.simulation.run_for(3s);
    for (const std::size_t rail : {0U, 2U}) hosts.simulation.set_rail(hosts.server_worker, rail, {});
    hosts.until_up(4);
    expect_striped(hosts);
}

TEST(Pairing, APeerThatNamesNoDevicesGetsOneRail) {
    for (const bool client_has_more : {true, false}) {
        TwoHosts hosts({});
        hosts.simulation.set_rail_count(client_has_more ? hosts.client_worker : hosts.server_worker, 4);
        hosts.connect();
        EXPECT_TRUE(hosts.client.rails().empty());
        EXPECT_TRUE(hosts.server.rails().empty());
        expect_striped(hosts);
    }
}

TEST(Pairing, AConnectFailsInTimeIfNoPairWorks) {
    TwoHosts hosts({.rails = 2});
    for (const std::size_t rail : {0U, 1U})
        hosts.simulation.set_rail(hosts.server_worker, rail, {.subnet = 9});
    const Listener listener = hosts.server_worker.listen("server:0");
    EXPECT_TRUE(failed(hosts.finish(hosts.client_worker.connect(listener.address())),
                       {Errc::unsupported, "4 of the 4 pairs of ports were tried, and none works"}));
    EXPECT_LT(hosts.simulation.now(), Options().handshake_timeout);
}

TEST(Pairing, ASimulationRefusesRailsThatCannotBe) {
    EXPECT_TRUE(throws([] { Simulation({.rails = 33}); }, {Errc::invalid_argument, "rails is 33, above 32"}));
    TwoHosts hosts({.rails = 2});
    Simulation& simulation = hosts.simulation;
    Worker& worker = hosts.client_worker;
    EXPECT_TRUE(throws([&] { simulation.set_rail(worker, 2, {}); }, {Errc::invalid_argument, "no rail 2"}));
    EXPECT_TRUE(throws([&] { simulation.set_rail(worker, 0, {.distance = 3}); },
                       {Errc::invalid_argument, "distance"}));
    EXPECT_TRUE(throws([&] { simulation.set_rail(worker, 0, {.bytes_per_second = -1}); },
                       {Errc::invalid_argument, "bytes_per_second"}));
    EXPECT_TRUE(
        throws([&] { simulation.set_rail_count(worker, 0); }, {Errc::invalid_argument, "from 1 to 32"}));
}

}  // namespace
}  // namespace belay::test
