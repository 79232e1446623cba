// These use BELAY_TEST_SPARE, as "DEVICE INTERFACE PEER": a device on a veth pair that may be disturbed.
#include "interop/raw.hpp"
#include "interop/spy.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace belay::test {
namespace {

class DeviceEvents : public Raw {
protected:
    using Kind = verbs::Event::Kind;

    void SetUp() override {
        const char* setting = std::getenv("BELAY_TEST_SPARE");
        if (setting == nullptr) GTEST_SKIP() << "BELAY_TEST_SPARE names no device that may be disturbed";
        std::istringstream(setting) >> spare >> interface >> peer;
        client_options.verbs.device = server_options.verbs.device = spare;
        client_options.verbs.on_event = [this](const verbs::Event& event) { at_client.push_back(event); };
        server_options.verbs.on_event = [this](const verbs::Event& event) { at_server.push_back(event); };
    }

    template <class... Words>
    void ip(Words... words) {
        const Process command([&] {
            ::execlp("ip", "ip", words..., nullptr);
            ::_exit(127);
        });
        ASSERT_EQ(exit_status(command), 0);
    }
    /// From the other end, as when a cable is pulled: Soft-RoCE fails its queue pairs if its own is set down.
    void set_carrier(const char* state) { ip("link", "set", peer.c_str(), state); }
    void change_addresses() {
        for (const char* change : {"add", "delete"})
            ip("address", change, "198.51.100.2/24", "dev", interface.c_str());
    }
    /// Soft-RoCE never fails by itself, so a real event gets another meaning.
    void forge(const ibv_async_event& event) {
        spy.forged = event;
        change_addresses();
    }
    /// What both workers heard.
    verbs::Event heard(Kind kind) {
        const auto find = [kind](const auto& events) {
            return std::ranges::find(events, kind, &verbs::Event::kind);
        };
        until([&] { return find(at_client) != at_client.end() && find(at_server) != at_server.end(); });
        return *find(at_client);
    }
    verbs::DeviceInfo listed() const {
        const std::vector<verbs::DeviceInfo> all = verbs::devices();
        return *std::ranges::find(all, spare, &verbs::DeviceInfo::name);
    }
    verbs::PortInfo port() const { return listed().ports.at(0); }

    std::string spare, interface, peer;
    std::vector<verbs::Event> at_client, at_server;
};

TEST_F(DeviceEvents, APortThatStaysDownEndsConnectionsAfterThePeerTimeout) {
    client_options.peer_timeout = 50ms;
    server_options.peer_timeout = 10 * patience;
    join_by_hand();
    Operation<verbs::Received> patient = far.receive();
    set_carrier("down");
    const verbs::Event event = heard(Kind::port_down);
    EXPECT_EQ(std::tie(event.device, event.port), std::tuple(spare, 1U));
    EXPECT_TRUE(fails(near.receive(), {Errc::peer_lost, "port 1 has been down"}));
    EXPECT_EQ(port().state, verbs::PortState::down);
    EXPECT_TRUE(contains(listed().problem, "every port is down"));

    set_carrier("up");
    heard(Kind::port_up);
    change_addresses();
    heard(Kind::port_changed);
    EXPECT_FALSE(patient.ready());
    EXPECT_EQ(far.state().stage, verbs::QueuePairState::Stage::connected);
}

TEST_F(DeviceEvents, AFailedQueuePairEndsItsConnectionAlone) {
    join_by_hand();
    forge({{.qp = spy.newest}, IBV_EVENT_QP_FATAL});
    EXPECT_EQ(heard(Kind::queue_pair_failed).queue_pair, far.state().number);
    EXPECT_TRUE(
        fails(far.receive(), {Errc::device_error, spare + " reports: local work queue catastrophic"}));
    EXPECT_EQ(near.state().stage, verbs::QueuePairState::Stage::connected);
}

TEST_F(DeviceEvents, AFailedCompletionQueueEndsThoseThatShareIt) {
    join_by_hand();
    verbs::Connection neighbour = verbs::open(*server_worker);
    forge({{.cq = spy.newest->send_cq}, IBV_EVENT_CQ_ERR});
    heard(Kind::completion_queue_failed);
    EXPECT_TRUE(fails(far.receive(), Errc::device_error));
    EXPECT_TRUE(fails(neighbour.receive(), Errc::device_error));
    EXPECT_EQ(near.state().stage, verbs::QueuePairState::Stage::connected);
}

TEST_F(DeviceEvents, AFailedDeviceEndsEveryKindOfConnectionAndIsOpenedAgain) {
    start();
    listener = server_worker->listen("verbs://127.0.0.1:0");
    connect();
    join_by_hand();
    // The transport's two ends would otherwise race to tell each other.
    Operation<Message> message = client.receive();
    stall(server_worker);
    forge({{}, IBV_EVENT_DEVICE_FATAL});
    EXPECT_TRUE(fails(std::move(message), {Errc::device_error, spare + " reports"}));
    resume();
    heard(Kind::device_failed);
    EXPECT_TRUE(fails(near.receive(), Errc::device_error));
    EXPECT_TRUE(fails(far.receive(), Errc::device_error));

    join_by_hand();
    EXPECT_EQ(near.state().stage, verbs::QueuePairState::Stage::connected);
}

using DeviceListing = Raw;

TEST_F(DeviceListing, DescribesThePortThatHasTheAddress) {
    EXPECT_EQ(device.problem, "");
    EXPECT_NE(device.guid, 0U);
    EXPECT_TRUE(device.memory_windows);
    EXPECT_NE(device.atomics, verbs::Atomics::none);
    const verbs::PortInfo& port = device.ports.at(0);
    EXPECT_EQ(to_string(port.state), "active");
    EXPECT_EQ(to_string(port.link_layer), "Ethernet");
    EXPECT_GT(port.gigabits_per_second, 0);
    EXPECT_EQ(port.partition_keys, std::vector<std::uint16_t>{0xffff});
    EXPECT_NE(gid.net_device, "");

    start();
    const verbs::Endpoint endpoint = verbs::open(*client_worker).endpoint();
    EXPECT_EQ(endpoint.gid, gid.gid);
    EXPECT_EQ(endpoint.mtu, port.active_mtu);
}

}  // namespace
}  // namespace belay::test
