// These use BELAY_TEST_SPARE, as "DEVICE INTERFACE PEER": a device on a veth pair that may be disturbed. It
// has the address 198.51.100.1.
#include "interop/raw.hpp"
#include "interop/spy.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <thread>

namespace belay::test {
namespace {

class DeviceEvents : public Raw {
protected:
    using Kind = verbs::Event::Kind;
    using Stage = verbs::QueuePairState::Stage;

    void SetUp() override {
        const char* setting = std::getenv("BELAY_TEST_SPARE");
        if (setting == nullptr) GTEST_SKIP() << "BELAY_TEST_SPARE names no device that may be disturbed";
        Raw::SetUp();
        std::istringstream(setting) >> spare >> interface >> peer;
        spy.device = spare;
        client_options.verbs.device = server_options.verbs.device = spare;
        client_options.verbs.on_event = [this](const verbs::Event& event) { at_client.push_back(event); };
        server_options.verbs.on_event = [this](const verbs::Event& event) { at_server.push_back(event); };
    }

    void TearDown() override {
        spy = {};
        Raw::TearDown();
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
    /// Soft-RoCE never fails by itself, so a real event wakes the workers for a forged one.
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
    EXPECT_EQ(far.state().stage, Stage::connected);
}

TEST_F(DeviceEvents, AFailedQueuePairEndsItsConnectionAlone) {
    join_by_hand();
    forge({{.qp = spy.newest}, IBV_EVENT_QP_FATAL});
    EXPECT_EQ(heard(Kind::queue_pair_failed).queue_pair, far.state().number);
    EXPECT_TRUE(
        fails(far.receive(), {Errc::device_error, spare + " reports: local work queue catastrophic"}));
    EXPECT_EQ(near.state().stage, Stage::connected);
}

TEST_F(DeviceEvents, APacketStandsInForAConfirmationThatNeverComes) {
    server_options.handshake_timeout = 10 * patience;
    start();
    door = verbs::listen(*server_worker, "198.51.100.1:0");
    const Operation<verbs::Connection> connecting = verbs::connect(*client_worker, door.address());
    far = get(door.next_request());
    stall(client_worker);
    Operation<void> accepting = far.accept();
    let_run();
    ASSERT_FALSE(accepting.ready());
    forge({{.qp = spy.newest}, IBV_EVENT_COMM_EST});
    get(std::move(accepting));
    EXPECT_EQ(far.state().stage, Stage::connected);
    resume();
}

TEST_F(DeviceEvents, AnEventSparesALaterQueuePairThatHasTheSameNumber) {
    join_by_hand();
    ibv_qp gone{};
    gone.qp_num = far.state().number + 1;  // Soft-RoCE counts upwards, where other devices reuse numbers
    spy.forged = {{.qp = &gone}, IBV_EVENT_QP_FATAL};
    const verbs::Connection later = verbs::open(*server_worker);
    ASSERT_EQ(heard(Kind::queue_pair_failed).queue_pair, later.state().number);
    let_run();
    EXPECT_EQ(later.state().stage, Stage::unconnected);
}

TEST_F(DeviceEvents, AFailedCompletionQueueEndsThoseThatShareIt) {
    join_by_hand();
    verbs::Connection neighbour = verbs::open(*server_worker);
    forge({{.cq = spy.newest->send_cq}, IBV_EVENT_CQ_ERR});
    heard(Kind::completion_queue_failed);
    EXPECT_TRUE(fails(far.receive(), Errc::device_error));
    EXPECT_TRUE(fails(neighbour.receive(), Errc::device_error));
    EXPECT_EQ(near.state().stage, Stage::connected);
}

TEST_F(DeviceEvents, ACompletionQueueThatFailsDuringAHandshakeEndsItsConnection) {
    start();
    listener = server_worker->listen("verbs://127.0.0.1:0");
    Operation<Connection> accepting = listener.accept();
    spy.newest = nullptr;
    Operation<Connection> connecting = client_worker->connect(listener.address());
    for (const auto limit = now() + patience; spy.newest == nullptr && now() < limit;) {
        poll_only(server_worker);
        poll_only(client_worker);
    }
    // The server makes its queue pair second, and then waits for the client to confirm.
    const ibv_qp* const clients = spy.newest;
    for (const auto limit = now() + patience; spy.newest == clients && now() < limit;) {
        poll_only(client_worker);
        poll_only(server_worker);
    }
    ASSERT_NE(spy.newest, clients);
    stall(client_worker);
    forge({{.cq = spy.newest->send_cq}, IBV_EVENT_CQ_ERR});
    until([&] {
        return std::ranges::count(at_server, Kind::completion_queue_failed, &verbs::Event::kind) > 0;
    });
    ASSERT_FALSE(accepting.ready());

    resume();
    server = get(std::move(accepting));
    EXPECT_TRUE(fails(server.receive(), {Errc::device_error, spare + " reports"}));
}

TEST_F(DeviceEvents, AConnectionThatTheCallbackMakesAvoidsTheFailedCompletionQueue) {
    verbs::Connection replacement;
    server_options.verbs.on_event = [&](const verbs::Event& event) {
        if (event.kind == Kind::completion_queue_failed) replacement = verbs::open(*server_worker);
    };
    join_by_hand();
    ibv_cq* const failing = spy.newest->send_cq;
    forge({{.cq = failing}, IBV_EVENT_CQ_ERR});
    until([&] { return static_cast<bool>(replacement); });
    EXPECT_NE(spy.newest->send_cq, failing);
    EXPECT_TRUE(fails(far.receive(), Errc::device_error));
    EXPECT_EQ(replacement.state().stage, Stage::unconnected);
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
    EXPECT_EQ(near.state().stage, Stage::connected);
}

TEST_F(DeviceEvents, ARailsDeviceThatFailsForGoodCostsNeitherOldConnectionsNorNewOnes) {
    client_options.verbs.devices = server_options.verbs.devices = {spare, device.name};
    start();
    listener = server_worker->listen("verbs://127.0.0.1:0");
    connect();
    spy.hidden = true;
    forge({{}, IBV_EVENT_DEVICE_FATAL});
    heard(Kind::device_failed);
    EXPECT_TRUE(still_connected());
    EXPECT_EQ(client.rails()[0].failures, 1U);

    client = get(client_worker->connect(listener.address()));
    server = get(listener.accept());
    EXPECT_TRUE(still_connected());
    EXPECT_EQ(client.rails()[0].state, RailState::down);
}

TEST_F(DeviceEvents, AFailureIsToldEvenIfTheDeviceIsOpenedAgainFirst) {
    join_by_hand();
    near = far = {};
    let_run();
    spy.forged = {{}, IBV_EVENT_DEVICE_FATAL};
    join_by_hand();
    heard(Kind::device_failed);
    let_run();
    EXPECT_EQ(near.state().stage, Stage::connected);
}

TEST_F(DeviceEvents, ADeviceThatFailedWhileNobodyUsedItIsOpenedAgain) {
    start();
    far = verbs::open(*client_worker, {.device = device.name});  // which opens every device
    forge({{}, IBV_EVENT_DEVICE_FATAL});
    near = verbs::open(*client_worker);
    let_run();
    EXPECT_FALSE(spy.forged);
    EXPECT_EQ(near.state().stage, Stage::unconnected);
}

TEST_F(DeviceEvents, ADeviceThatIsAddedLaterIsFoundByItsAddress) {
    Worker worker;
    const std::string where = "verbs://198.51.100.1:0";
    spy.hidden = true;
    EXPECT_TRUE(throws([&] { worker.listen(where); }, {Errc::unsupported, "no RDMA device has the address"}));
    spy.hidden = false;
    EXPECT_TRUE(worker.listen(where));
}

TEST_F(DeviceEvents, WorkersOnThreadsOfTheirOwnAllHear) {
    constexpr int count = 4;
    std::mutex one_at_a_time;  // for the spy
    std::atomic<int> watching = 0, told = 0;
    const auto watch = [&] {
        std::stop_source changed;
        const auto on_event = [&](const verbs::Event& event) {
            if (event.kind == Kind::port_changed) changed.request_stop();
        };
        Worker worker({.polling = Polling::blocking, .verbs = {.device = spare, .on_event = on_event}});
        {
            const std::lock_guard lock(one_at_a_time);
            verbs::open(worker);
        }
        ++watching;
        if (throws([&] { worker.run(worker.sleep(patience).stop_on(changed.get_token())); }, Errc::cancelled))
            ++told;
    };
    std::vector<std::jthread> threads(count);
    for (std::jthread& thread : threads) thread = std::jthread(watch);
    until([&] { return watching == count; });
    change_addresses();
    threads.clear();
    EXPECT_EQ(told, count);
}

}  // namespace
}  // namespace belay::test
