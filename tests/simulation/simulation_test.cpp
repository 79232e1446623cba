// The simulator as its users meet it.

#include "simulation/stage.hpp"

#include <algorithm>
#include <set>

namespace belay::test {
namespace {

std::string text_of(const Message& message) { return std::string(message.text()); }

class Simulated : public testing::Test {
protected:
    void connect(SimulationOptions settings = {}) {
        simulation.emplace(settings);
        client_worker.emplace(Options{.simulation = &*simulation});
        server_worker.emplace(Options{.simulation = &*simulation});
        listener = server_worker->listen("0.0.0.0:7000");
        client = client_worker->run(client_worker->connect("verbs://storage:7000"));
        server = server_worker->run(listener.accept());
    }

    RemoteRegion share(const Buffer& memory) {
        lease = simulation->run(server.lend(memory));
        return simulation->run(client.open(lease.token()));
    }

    std::optional<Simulation> simulation;
    std::optional<Worker> client_worker, server_worker;
    Listener listener;
    Connection client, server;
    Lease lease;
};

TEST_F(Simulated, AnyAddressAndSchemeReachTheSimulatedListener) {
    connect();
    EXPECT_EQ(client.info().transport, "sim");
    client_worker->run(client.send("hello"));
    EXPECT_EQ(text_of(server_worker->run(server.receive())), "hello");
}

TEST_F(Simulated, AddressesAreTakenAndRefusedAsRealOnesAre) {
    connect();
    EXPECT_TRUE(throws([&] { client_worker->listen("10.0.0.1:7000"); }, {Errc::refused, "in use"}));
    EXPECT_TRUE(throws([&] { client_worker->run(client_worker->connect("storage:7001")); },
                       {Errc::refused, "nobody is listening"}));
    const Listener one = client_worker->listen("one:80", {.share_port = true});
    const Listener sharing = server_worker->listen("one:80", {.share_port = true});
    EXPECT_EQ(one.address(), sharing.address());
    EXPECT_NE(server_worker->listen("another:80").address(), one.address());
}

TEST_F(Simulated, TimeIsVirtual) {
    connect({.time_limit = 48h});
    const Duration start = simulation->now();
    client_worker->run(client_worker->sleep(24h));
    EXPECT_EQ(simulation->now() - start, 24h);
    simulation->run_for(1h);
    EXPECT_EQ(simulation->now() - start, 25h);
}

TEST_F(Simulated, AWaitThatCannotEndFailsWithTheSeed) {
    connect({.seed = 42});
    try {
        static_cast<void>(client_worker->run(client.receive()));
        FAIL() << "a message came from nowhere";
    } catch (const SimulationFailure& failure) {
        EXPECT_TRUE(contains(failure.what(), "time_limit"));
        EXPECT_TRUE(contains(failure.what(), "seed 42"));
    }
}

TEST_F(Simulated, AStalledWorkersDeviceGoesOnOnlyInNativeMode) {
    for (const bool native : {true, false}) {
        connect({.native = native});
        const Buffer memory = server_worker->allocate(5);
        const RemoteRegion region = share(memory);
        EXPECT_EQ(lease.native(), native);
        simulation->stall(*server_worker);
        Operation<void> write = client.write(client_worker->copy("hello"), region);
        simulation->run_for(1min);
        EXPECT_EQ(write.ready(), native);
        simulation->resume(*server_worker);
        simulation->run(std::move(write));
        EXPECT_EQ(memory.text(), "hello");
    }
}

TEST_F(Simulated, AShortPartitionOnlyDelaysAndALongOneLosesThePeer) {
    connect();
    simulation->partition(*client_worker, *server_worker);
    client.send("late").detach();
    Operation<Message> late = server.receive();
    simulation->run_for(5s);
    EXPECT_FALSE(late.ready());
    simulation->heal(*server_worker, *client_worker);
    EXPECT_EQ(text_of(simulation->run(std::move(late))), "late");

    simulation->partition(*client_worker, *server_worker);
    const Duration start = simulation->now();
    EXPECT_TRUE(throws([&] { simulation->run(server.receive()); }, Errc::peer_lost));
    EXPECT_LE(simulation->now() - start, Options().peer_timeout + 1ms);
}

TEST_F(Simulated, AKilledWorkerIsLostAndNoLongerListens) {
    connect();
    simulation->kill(*server_worker);
    EXPECT_TRUE(throws([&] { simulation->run(client.receive()); }, Errc::peer_lost));
    EXPECT_TRUE(throws([&] { simulation->run(client_worker->connect("storage:7000")); }, Errc::refused));
}

TEST_F(Simulated, RegistrationsFailWhenAskedTo) {
    connect({.registration_failures = 1});
    EXPECT_TRUE(
        throws([&] { share(server_worker->allocate(8)); }, {Errc::out_of_memory, "registration_failures"}));
}

TEST_F(Simulated, ADetachedOfferArrivesThoughItsSlowRegistrationFails) {
    connect({.registration_failures = 1});
    int slow = 0;
    for (int count = 0; count < 40; ++count) {
        Operation<void> offer = server.offer(server_worker->allocate(8));
        if (offer.ready()) continue;  // This one has failed where its caller can see it.
        std::move(offer).detach();
        ++slow;
        EXPECT_EQ(simulation->run(client.receive_region()).size(), 8U);
    }
    EXPECT_GT(slow, 0);
}

TEST_F(Simulated, MemoryIsReadLateAndLandsInPiecesOutOfOrder) {
    bool landed_out_of_order = false;
    for (std::uint64_t seed = 1; seed <= 5; ++seed) {
        connect({.seed = seed, .piece_size = 8});
        const Buffer memory = server_worker->allocate(256);
        const Buffer source = client_worker->allocate(256);
        const Operation<void> write = client.write(source, share(memory));
        fill(source, 7);
        while (!write.ready() && simulation->step()) {
            landed_out_of_order =
                landed_out_of_order || !std::ranges::is_sorted(memory.bytes(), std::greater());
        }
        EXPECT_TRUE(filled_with(memory.bytes(), 7));
    }
    EXPECT_TRUE(landed_out_of_order);
}

TEST_F(Simulated, AWriteCanLandAfterItsSenderWasToldThatItFailed) {
    int late_landings = 0;
    for (std::uint64_t seed = 1; seed <= 20; ++seed) {
        connect({.seed = seed});
        const Buffer memory = server_worker->allocate(5);
        Operation<void> write = client.write(client_worker->copy("hello"), share(memory));
        simulation->partition(*client_worker, *server_worker);
        simulation->run_for(1ms);
        client.abort();
        ASSERT_TRUE(has_failed(std::move(write), {Errc::cancelled, Effect::unknown}));
        simulation->heal(*client_worker, *server_worker);
        simulation->run(lease.ended());
        late_landings += memory.text() == "hello" ? 1 : 0;
    }
    EXPECT_GT(late_landings, 0);
}

TEST_F(Simulated, AKeyThatIsUsedAfterItsGraceBreaksTheConnection) {
    connect();
    const Buffer memory = server_worker->allocate(5);
    const RemoteRegion region = share(memory);
    simulation->stall(*client_worker);
    const Duration start = simulation->now();
    simulation->run(lease.revoke());
    EXPECT_GE(simulation->now() - start, Options().revoke_grace);

    simulation->stall(*server_worker);  // or its hang-up might come first
    Operation<void> write = client.write(client_worker->copy("hello"), region);
    simulation->run_for(1ms);
    EXPECT_TRUE(throws([&] { client_worker->run(std::move(write)); }, Errc::revoked));
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
    EXPECT_TRUE(throws([&] { server_worker->run(server.receive()); }, Errc::peer_lost));
}

TEST_F(Simulated, TokensComeFromTheSeed) {
    std::set<std::array<std::byte, 16>> tokens;
    for (const std::uint64_t seed : {1, 2, 1}) {
        connect({.seed = seed});
        share(server_worker->allocate(8));
        tokens.insert(lease.token().bytes);
    }
    EXPECT_EQ(tokens.size(), 2U);
}

TEST_F(Simulated, WorkersOutliveTheirSimulation) {
    connect();
    simulation.reset();
    client.send("still here").detach();
    client_worker.reset();
    EXPECT_EQ(text_of(server_worker->run(server.receive())), "still here");
}

TEST_F(Simulated, BadInputIsNamed) {
    connect();
    Worker real;
    Simulation another;
    EXPECT_TRUE(throws([&] { simulation->stall(real); }, {Errc::invalid_argument, "not in this Simulation"}));
    EXPECT_TRUE(
        throws([&] { another.kill(*client_worker); }, {Errc::invalid_argument, "not in this Simulation"}));
    EXPECT_TRUE(throws([&] { another.random(0); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { another.run_for(Duration::max()); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { another.run(Operation<void>()); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([] { Simulation({.piece_size = 7}); }, {Errc::invalid_argument, "piece_size"}));
    EXPECT_TRUE(throws([] { Simulation({.registration_failures = 2}); },
                       {Errc::invalid_argument, "registration_failures"}));
    EXPECT_TRUE(throws([&] { real.listen("sim://127.0.0.1:0"); }, Errc::invalid_argument));
}

}  // namespace
}  // namespace belay::test
