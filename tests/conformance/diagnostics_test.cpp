// What is counted, and what is logged.

#include "support/captured_log.hpp"
#include "support/fixture.hpp"

#include <stdexcept>

namespace belay::test {
namespace {

BELAY_SUITE(Counting);

TEST_P(Counting, EachConnectionHasItsOwnWorkAndHeldMemory) {
    connect_with_room();
    const Link other = link();
    const Loan loan = share(server_worker->allocate(4 * kib), checked_lease);
    stall(server_worker);
    Operation<void> dropped = client.write(client_worker->allocate(8), loan.region);
    const Buffer local = client_worker->allocate(4 * kib);
    dropped = client.read(local, loan.region);
    const Operation<std::uint64_t> pending = client.fetch_add(loan.region, 1);
    let_run();
    dropped.cancel();

    const ConnectionStats stats = client.stats();
    EXPECT_EQ(stats.operations_in_flight, 1U);
    EXPECT_EQ(stats.operations_abandoned, 2U);
    EXPECT_GE(stats.bytes_held, local.size());
    EXPECT_EQ(stats.bytes_held, client_worker->stats().bytes_held);
    EXPECT_EQ(stats.totals.cancelled, 2U);
    EXPECT_EQ(stats.totals.abandoned, 2U);
    EXPECT_EQ(server.stats().leases, 1U);
    EXPECT_EQ(other.client.stats().bytes_held + other.client.stats().totals.cancelled, 0U);
    EXPECT_EQ(other.server.stats().leases, 0U);

    resume();
    get(client.flush());
    const ConnectionStats after = client.stats();
    EXPECT_EQ(after.operations_in_flight + after.operations_abandoned + after.bytes_held, 0U);
    EXPECT_EQ(after.totals.failed, 0U);
}

TEST_P(Counting, WorkCancelledInTheQueueIsNeitherAbandonedNorFailed) {
    use_small_window();
    connect();
    Backlog backlog = fill_window();
    const std::uint64_t failed_before = client.counters().failed;
    backlog.waiting.cancel();
    const Counters totals = client.counters();
    EXPECT_GT(totals.credit_stalls, 0U);
    EXPECT_EQ(totals.cancelled, 1U);
    EXPECT_EQ(totals.abandoned, 0U);
    EXPECT_EQ(totals.failed, failed_before);
}

TEST_P(Counting, FailuresReachTheWorkersTotalAlsoAfterTheEnd) {
    connect();
    const Loan loan = share(server_worker->allocate(64), checked_lease);
    EXPECT_TRUE(fails(client.write(client_worker->allocate(65), loan.region), Errc::out_of_bounds));
    Operation<void> cut_short = client.read(client_worker->allocate(64), loan.region);
    client.abort();
    EXPECT_TRUE(fails(std::move(cut_short), Errc::cancelled));
    EXPECT_TRUE(fails(client.send("too late"), Errc::closed));
    EXPECT_EQ(client.counters().failed, 3U);
    EXPECT_EQ(client_worker->stats().totals.failed, 3U);
}

TEST_P(Counting, MemoryAllocatedForThePeerIsItsConnections) {
    connect();
    const RemoteRegion region = get(client.request_region(mib));
    EXPECT_EQ(server.stats().bytes_for_peer, mib);
    EXPECT_EQ(Connection().stats().bytes_for_peer, 0U);
}

class Logging : public Conformance {
protected:
    CapturedLog log;
};
BELAY_ON_EVERY_VARIANT(Logging);

TEST_P(Logging, TellsOfAConnectionsLifeAndNothingOfItsTraffic) {
    connect();
    const std::string where = listener.address(), peer = "peer " + client.info().peer + " ";
    EXPECT_TRUE(log.has_once({"info: listening on " + where}));
    EXPECT_TRUE(log.has_once({"info: connected to " + peer, client.info().reason}));
    EXPECT_EQ(log.count({"debug: loaded the " + variant.transport + " module"}) > 0, variant.in_module());

    const std::size_t before = log.count();
    EXPECT_TRUE(still_connected());
    Loan loan = share(server_worker->allocate(64), checked_lease);
    get(client.write(client_worker->allocate(64), loan.region));
    get(loan.lease.revoke());
    EXPECT_EQ(log.count(), before);

    wind_down();
    EXPECT_TRUE(log.has_once({"info: connection ended", "closed", peer}));
    EXPECT_TRUE(log.has_once({"info: stopped listening on " + where}));
    EXPECT_EQ(log.count({"warning: "}) + log.count({"error: "}), 0U);
}

TEST_P(Logging, ALostPeerIsAWarning) {
    connect();
    server.abort();
    EXPECT_TRUE(fails(client.receive(), Errc::peer_lost));
    EXPECT_TRUE(log.has_once({"info: connection ended", "this end aborted"}));
    EXPECT_TRUE(log.has_once({"warning: connection ended", client.info().peer}));
}

TEST_P(Logging, AForcedFenceIsLoggedAndCounted) {
    server_options.revoke_grace = 10ms;
    connect();
    Loan loan = share(server_worker->allocate(64));
    stall(client_worker);
    get(loan.lease.revoke());
    const std::size_t expected = variant.fences_by_recall() ? 1 : 0;
    EXPECT_EQ(log.count({"warning: forcing a fence", "64 bytes", server.info().peer}), expected);
    EXPECT_EQ(server.counters().forced_fences, expected);
    EXPECT_EQ(server_worker->stats().totals.forced_fences, expected);
}

class LoggingOverTcp : public OverTcp {
protected:
    CapturedLog log;
};

TEST_F(LoggingOverTcp, BothEndsTellOfARefusalWithoutTheirSecrets) {
    server_options.secret = "open sesame";
    client_options.secret = "open barley";
    listen();
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), Errc::unauthorized));
    until([&] { return log.count({"turned away"}) > 0; });
    EXPECT_TRUE(log.has_once({"warning: turned away", "a different Options::secret"}));
    EXPECT_TRUE(log.has_once({"warning: could not connect", "a different Options::secret"}));
    EXPECT_EQ(log.count({"sesame"}) + log.count({"barley"}), 0U);
}

TEST_F(LoggingOverTcp, AStrangersWordsAreMadePrintable) {
    listen();
    const Socket stranger = Socket::connected(test_host(), port_of(listener.address()));
    stranger.send("\x1b[2J\nhello");
    until([&] { return log.count({"turned away"}) > 0; });
    EXPECT_TRUE(log.has_once({"is not Belay", "?[2J?hello"}));
}

TEST_F(LoggingOverTcp, ALimitIsLoggedOnceForAConnection) {
    client_options.max_queued_operations = 1;
    server_options.peer_memory_limit = mib;
    connect();
    for (int round = 0; round < 2; ++round) {
        Operation<RemoteRegion> greedy = client.request_region(2 * mib);
        EXPECT_TRUE(fails(client.send("one too many"), Errc::queue_full));
        EXPECT_TRUE(fails(std::move(greedy), Errc::out_of_memory));
    }
    EXPECT_TRUE(log.has_once({"warning: reached Options::max_queued_operations", client.info().peer}));
    EXPECT_TRUE(log.has_once({"warning: reached Options::peer_memory_limit", server.info().peer}));
}

TEST_F(LoggingOverTcp, AnExceptionThatNobodyAwaitsIsAnError) {
    start();
    client_worker->ref().post([] { throw std::runtime_error("nobody expected this"); });
    until([&] { return client_worker->stats().unhandled_exceptions == 1; });
    EXPECT_TRUE(log.has_once({"error: unhandled exception", "nobody expected this"}));
}

}  // namespace
}  // namespace belay::test
