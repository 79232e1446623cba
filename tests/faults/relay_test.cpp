// The handshake's TCP connection ends at a relay, which acknowledges whatever becomes of the peer.

#include "faults/relay.hpp"

#include "faults/peer.hpp"

namespace belay::test {
namespace {

class Relayed : public Faults {
protected:
    static constexpr Duration timeout = 1s;

    void SetUp() override {
        if (variant.transport == "shm") GTEST_SKIP() << "shm has no network";
        client_options.peer_timeout = stretched(timeout);
        listen();
        relay.emplace(test_host(), port_of(listener.address()));
        Link ends = link(address(relay->port()));
        client = std::move(ends.client);
        server = std::move(ends.server);
    }

    std::optional<Relay> relay;
};
BELAY_ON_EVERY_VARIANT(Relayed);

TEST_P(Relayed, AVanishedHostIsPeerLostAtBothEnds) {
    EXPECT_TRUE(still_connected());
    relay->lose_everything();
    Operation<Message> at_client = client.receive(), at_server = server.receive();
    // The half second is for the scheduler.
    EXPECT_TRUE(
        eventually([&] { return at_client.ready() && at_server.ready(); }, stretched(timeout + 500ms)));
    EXPECT_TRUE(fails(std::move(at_client), {Errc::peer_lost, "relay"}));
    EXPECT_TRUE(fails(std::move(at_server), Errc::peer_lost));
}

TEST_P(Relayed, APeerThatIsTooBusyToPollIsNotLost) {
    stall(server_worker);
    get(client_worker->sleep(stretched(timeout * 3 / 2)));
    resume();
    EXPECT_TRUE(still_connected());
}

TEST_P(Relayed, NorIsOneThatStoppedPollingInTheMiddleOfLargeTransfersBothWays) {
    constexpr std::size_t size = 24 * mib;
    const Buffer written = server_worker->allocate(size), read = client_worker->allocate(size);
    const Loan to_write = share(written, checked_lease);
    const Loan to_read = share(patterned(*server_worker, size, 2), checked_lease);
    Operation<void> reading = client.read(read, to_read.region);
    until([&] { return read.load<std::uint8_t>() != 0; });
    stall(server_worker);
    Operation<void> writing = client.write(patterned(*client_worker, size, 1), to_write.region);
    // A full window makes the timeout three seconds.
    get(client_worker->sleep(std::max<Duration>(3500ms, stretched(timeout * 3 / 2))));
    resume();
    get(std::move(reading));
    get(std::move(writing));
    EXPECT_TRUE(has_pattern(written.bytes(), size, 1));
    EXPECT_TRUE(has_pattern(read.bytes(), size, 2));
}

}  // namespace
}  // namespace belay::test
