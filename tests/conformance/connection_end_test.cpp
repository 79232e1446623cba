// Asking how a connection is, awaiting its end, and rule F7.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

using State = Connection::State;

BELAY_SUITE(ConnectionEnd);

TEST_P(ConnectionEnd, ACloseIsSeenAtBothEnds) {
    connect();
    std::array ends{client.ended(), server.ended()};
    EXPECT_TRUE(fails(client.ended().timeout(1ms), Errc::timed_out));
    EXPECT_EQ(client.state(), State::open);
    get(client.send("last"));
    const Operation<void> close = client.close();
    EXPECT_EQ(client.state(), State::closing);

    for (Operation<Error>& end : ends) EXPECT_EQ(get(std::move(end)).code(), Errc::closed);
    EXPECT_EQ(client.state(), State::ended);
    EXPECT_EQ(server.state(), State::ended);
    EXPECT_EQ(get(server.ended()).code(), Errc::closed);
    EXPECT_EQ(receive_text(server), "last");
}

TEST_P(ConnectionEnd, AnAbortIsALossToThePeer) {
    connect();
    Operation<Error> ours = client.ended(), theirs = server.ended();
    client.abort();
    EXPECT_EQ(client.state(), State::ended);
    EXPECT_EQ(get(std::move(ours)).code(), Errc::closed);
    EXPECT_EQ(get(std::move(theirs)).code(), Errc::peer_lost);
    EXPECT_EQ(Connection().state(), State::ended);
}

TEST_P(ConnectionEnd, WaitingForItDoesNotKeepTheConnectionOpen) {
    connect();
    Operation<Error> end = client.ended();
    client = {};
    EXPECT_EQ(get(std::move(end)).code(), Errc::closed);
}

class F7 : public Conformance {
protected:
    void SetUp() override {
        client_options.stall_timeout = stretched(120ms);
        use_small_window();
        connect();
    }
    void outwait_the_timeout() { get(client_worker->sleep(client_options.stall_timeout * 3 / 2)); }

    const Expected stalled{Errc::peer_lost, "Options::stall_timeout"};
};
BELAY_ON_EVERY_VARIANT(F7);

TEST_P(F7, APeerThatOwesAnAnswerAndStallsIsLost) {
    const Loan loan = share(zeroed(*server_worker, 64), checked_lease);
    stall(server_worker);
    const auto start = now();
    EXPECT_TRUE(fails(client.read(zeroed(*client_worker, 64), loan.region), stalled));
    EXPECT_GE(now() - start, client_options.stall_timeout);
}

TEST_P(F7, SoIsOneThatStallsWhileASendWaits) {
    Backlog backlog = fill_window();
    outwait_the_timeout();
    EXPECT_FALSE(backlog.waiting.ready()) << "a peer that only does not read was lost";
    stall(server_worker);
    EXPECT_TRUE(fails(std::move(backlog.waiting), stalled));
}

TEST_P(F7, SoIsOneThatWasAskedBeforeTheWorkGaveUp) {
    Backlog backlog = fill_window();
    stall(server_worker);
    get(client_worker->sleep(client_options.stall_timeout / 2));
    backlog.waiting = {};
    EXPECT_EQ(get(client.ended()).code(), Errc::peer_lost);
}

TEST_P(F7, SoIsOneThatDoesNotAcknowledgeAClose) {
    stall(server_worker);
    EXPECT_TRUE(fails(client.close(), stalled));
}

TEST_P(F7, AStalledPeerThatOwesNothingIsNotLost) {
    Operation<Message> receive = client.receive();
    stall(server_worker);
    outwait_the_timeout();
    resume();
    get(server.send("back"));
    get(std::move(receive));
}

TEST_P(F7, OurOwnStallIsNotHeldAgainstThePeer) {
    const Loan loan = share(zeroed(*server_worker, 64), checked_lease);
    Operation<void> read = client.read(zeroed(*client_worker, 64), loan.region);
    stall(client_worker);
    get(server_worker->sleep(client_options.stall_timeout * 3 / 2));
    resume();
    get(std::move(read));
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
