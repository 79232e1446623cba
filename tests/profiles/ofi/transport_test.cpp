// What the ofi transport does differently on EFA and on Slingshot.
#include "profiles/ofi/profile.hpp"
#include "support/captured_log.hpp"
#include "support/fixture.hpp"

#include <thread>

namespace belay::test {
namespace {

using profile::controls;
using Rdma = profile::Controls::Rdma;

// Belay looks for devices once.
[[maybe_unused]] const bool shows_device = controls().shows_device = true;

class Profile : public Conformance {
protected:
    void TearDown() override {
        Conformance::TearDown();
        controls().efa_rdma = Rdma::reads_and_writes;
        controls().hides_providers = false;
    }

    // Those that earlier tests had to leak.
    const std::size_t endpoints_before_ = controls().endpoints;
    std::size_t endpoints() const { return controls().endpoints - endpoints_before_; }
};

using SharedEndpoint = Profile;
BELAY_ON_EVERY_VARIANT(SharedEndpoint);

TEST_P(SharedEndpoint, FiftyConnectionsHaveOneAtEachEnd) {
    listen();
    std::vector<Link> links(50);
    for (Link& made : links) made = link();
    EXPECT_EQ(endpoints(), 2U);
    links.push_back(link());
    EXPECT_EQ(endpoints(), 4U);
    for (Link& made : links) EXPECT_TRUE(talks(made.client, made.server));
    links.clear();
    wind_down();
    EXPECT_EQ(endpoints(), 0U);
}

TEST_P(SharedEndpoint, ASeatIsUsedAgain) {
    listen();
    for (int round = 0; round < 120; ++round) {
        Link made = link();
        made.client.abort();
        made.server.abort();
    }
    EXPECT_EQ(endpoints(), 2U);
}

TEST_P(SharedEndpoint, ALateWriteIsRefusedAndOtherConnectionsGoOn) {
    server_options.revoke_grace = 1ms;
    connect();
    Link other = link();
    const Buffer memory = server_worker->allocate(4 * kib);
    fill(memory, 0);
    Loan loan = share(memory);
    ASSERT_TRUE(loan.lease.native());
    stall(client_worker);
    get(loan.lease.revoke());
    // The same memory under a new key, which the old one must not match.
    const Lease next = get(other.server.lend(memory));

    const std::size_t refused = controls().refused_requests;
    Operation<void> late = client.write(patterned(*client_worker, 4 * kib, 1), loan.region);
    EXPECT_TRUE(eventually([&] { return controls().refused_requests > refused; }, 5s));
    resume();
    EXPECT_FALSE(finish(std::move(late)));
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
    EXPECT_TRUE(talks(other.client, other.server));
    EXPECT_EQ(endpoints(), 2U);
}

// The stalled peer's endpoint runs out of receives, so that some sends cannot complete.
class StalledPeer : public Profile {
protected:
    void fill_its_receives() {
        listen();
        for (int index = 0; index < 12; ++index) links_.push_back(link());
        stall(server_worker);
        for (Link& made : links_) made.client.send(client_worker->allocate(200 * kib)).detach();
        let_run();
    }

    std::vector<Link> links_;
};
BELAY_ON_EVERY_VARIANT(StalledPeer);

TEST_P(StalledPeer, ItHoldsUpNeitherAnAbortNorAnotherPeer) {
    fill_its_receives();
    for (Link& made : links_) made.client.abort();
    EXPECT_TRUE(eventually([&] { return client_worker->stats().connections == 0; }, 5s));

    Listener own = client_worker->listen(address());
    Operation<Connection> accepted = own.accept();
    Link inside{get(client_worker->connect(own.address())), get(std::move(accepted))};
    EXPECT_TRUE(talks(inside.client, inside.server));
    EXPECT_EQ(endpoints(), 2U);
    resume();
    links_.clear();
}

TEST_P(StalledPeer, ItDoesNotKeepAWorkerFromBeingDestroyed) {
    client_options.linger = 0s;
    fill_its_receives();
    const Clock::time_point start = now();
    client_worker.reset();
    EXPECT_LT(now() - start, 5s);
    resume();
    links_.clear();
    server_worker.reset();
    const Clock::time_point limit = now() + patience;
    while (endpoints() > 0 && now() < limit) std::this_thread::sleep_for(1ms);
    EXPECT_EQ(endpoints(), 0U);
}

class Efa : public Profile {
protected:
    void SetUp() override {
        if (variant.provider != "efa") GTEST_SKIP() << "Slingshot has no such thing";
    }
    void TearDown() override {
        EXPECT_EQ(controls().emulated_requests, emulated_before_);
        Profile::TearDown();
    }

    // Whether a write and a read both work.
    Check moves_bytes(Connection& borrower, Worker& worker, const Buffer& memory,
                      const RemoteRegion& region) {
        get(borrower.write(patterned(worker, memory.size(), 7), region));
        const Buffer back = worker.allocate(memory.size());
        get(borrower.read(back, region));
        return has_pattern(back.bytes(), memory.size(), 7);
    }

private:
    const std::size_t emulated_before_ = controls().emulated_requests;
};
BELAY_ON_EVERY_VARIANT(Efa);

TEST_P(Efa, TheDevicePerformsWritesAndReads) {
    connect();
    const Buffer memory = server_worker->allocate(64 * kib);
    const Loan loan = share(memory);
    stall(server_worker);
    EXPECT_TRUE(moves_bytes(client, *client_worker, memory, loan.region));
    resume();
}

TEST_P(Efa, WhatTheDeviceCannotDoTakesTheCheckedPath) {
    controls().efa_rdma = Rdma::reads;
    connect();
    const Buffer memory = server_worker->allocate(64 * kib);
    const Loan loan = share(memory), readable = share(memory, {.access = Access::read});
    EXPECT_FALSE(loan.lease.native());
    EXPECT_TRUE(moves_bytes(client, *client_worker, memory, loan.region));
    EXPECT_TRUE(fails(server.lend(memory, {.path = Path::native}), {Errc::unsupported, "emulates writes"}));
    stall(server_worker);
    get(client.read(client_worker->allocate(64 * kib), readable.region));
    resume();
}

TEST_P(Efa, ABorrowerWithAnOlderDeviceLeavesTheOwnersKeyUnused) {
    // The server gets its endpoint first, from a connection to itself.
    listen();
    Operation<Connection> accepted = listener.accept();
    const Link inside{get(server_worker->connect(listener.address())), get(std::move(accepted))};
    controls().efa_rdma = Rdma::reads;
    Link mixed = link();
    const Buffer memory = server_worker->allocate(64 * kib);
    const Lease lease = get(mixed.server.lend(memory));
    EXPECT_TRUE(lease.native());
    EXPECT_TRUE(moves_bytes(mixed.client, *client_worker, memory, get(mixed.client.open(lease.token()))));
}

TEST_P(Efa, AnErrorOfTheProviderIsLoggedAndItsEndpointIsReplaced) {
    connect();
    const CapturedLog log;
    stall(client_worker);
    controls().efa_has_error = true;
    until([] { return !controls().efa_has_error; });
    resume();
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(log.has_once({"warning: ", "new connections on efa_0-rdm get another endpoint"}));

    Link later = link();
    EXPECT_EQ(endpoints(), 3U);
    client.abort();
    server.abort();
    client = server = {};
    let_run();
    Link last = link();
    EXPECT_EQ(endpoints(), 2U);
    EXPECT_TRUE(talks(later.client, later.server));
}

using UnusableDevice = Profile;
BELAY_ON_EVERY_VARIANT(UnusableDevice);

TEST_P(UnusableDevice, LibfabricsTcpIsUsedOnlyIfAnEndNamesTheTransport) {
    controls().hides_providers = true;
    client_options.ofi.provider = server_options.ofi.provider = "";
    start();
    for (const std::string transport : {"tcp", "ofi"}) {
        listener = server_worker->listen(transport + "://127.0.0.1:0");
        const std::string named = listener.address();
        const Link made = link(named.substr(named.find("127.")));
        EXPECT_EQ(made.client.info().transport, transport);
        if (transport == "tcp") {
            EXPECT_TRUE(contains(made.client.info().reason, "not ofi: its library can use no RDMA device"));
        }
    }
}

}  // namespace
}  // namespace belay::test
