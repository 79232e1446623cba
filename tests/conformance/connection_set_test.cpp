#include "support/fixture.hpp"

namespace belay::test {
namespace {

class ConnectionSets : public Conformance {
protected:
    void TearDown() override {
        set.reset();
        links.clear();
        Conformance::TearDown();
    }

    void connect_some(std::size_t count) {
        listen();
        set.emplace(*server_worker);
        for (std::size_t key = 0; key < count; ++key) set->add(links.emplace_back(link()).server, key);
    }
    /// The tags count from zero. It returns once they have all arrived.
    void send_some(std::size_t key, std::uint64_t count) {
        for (std::uint64_t tag = 0; tag < count; ++tag) get(links[key].client.send("x", Tag{tag}));
        until([&] { return links[key].server.counters().messages_received == count; });
        let_run();
    }

    std::vector<Link> links;
    std::optional<ConnectionSet> set;
};
BELAY_ON_EVERY_VARIANT(ConnectionSets);

TEST_P(ConnectionSets, BusyConnectionsTakeTurns) {
    connect_some(4);
    for (const std::size_t key : {0, 1, 3}) send_some(key, 20);
    for (std::uint64_t round = 0; round < 20; ++round) {
        for (const std::size_t key : {0, 1, 3}) {
            const Arrival arrival = get(set->receive());
            ASSERT_EQ(arrival.key, key);
            ASSERT_TRUE(arrival.connection == links[key].server);
            ASSERT_EQ(arrival.message->tag(), round);
        }
    }
    Operation<Arrival> waiting = set->receive();
    send_some(2, 1);
    EXPECT_EQ(get(std::move(waiting)).key, 2U);
}

TEST_P(ConnectionSets, AnEndComesOnceAfterTheMessages) {
    connect_some(2);
    send_some(0, 1);
    get(links[0].client.close());
    EXPECT_TRUE(get(set->receive()).message);
    EXPECT_TRUE(failed(get(set->receive()).message, Errc::closed));
    EXPECT_EQ(set->size(), 1U);

    Operation<Arrival> waiting = set->receive();
    links[1].client.abort();
    EXPECT_TRUE(failed(get(std::move(waiting)).message, Errc::peer_lost));
    EXPECT_TRUE(fails(set->receive().timeout(1ms), Errc::timed_out));
}

TEST_P(ConnectionSets, C3CancellingLosesNeitherAMessageNorAnEnd) {
    connect_some(1);
    send_some(0, 2);
    get(links[0].client.close());
    {
        const std::array taken{set->receive(), set->receive(), set->receive()};
        ASSERT_TRUE(taken[2].ready());
        EXPECT_EQ(set->size(), 0U);
    }
    EXPECT_EQ(get(set->receive()).message->tag(), 0U);
    EXPECT_EQ(get(set->receive()).message->tag(), 1U);
    EXPECT_TRUE(failed(get(set->receive()).message, Errc::closed));
    EXPECT_EQ(set->size(), 0U);
}

TEST_P(ConnectionSets, MessagesStayWithAConnectionThatLeaves) {
    connect_some(2);
    send_some(0, 1);
    EXPECT_TRUE(set->remove(links[0].server));
    EXPECT_FALSE(set->remove(links[0].server));
    Operation<Arrival> ready = set->receive(), waiting = set->receive();
    send_some(1, 1);
    set.reset();
    EXPECT_TRUE(has_failed(std::move(waiting), Errc::cancelled));
    ASSERT_TRUE(ready.ready());
    ready = {};
    for (Link& ends : links) EXPECT_EQ(receive_text(ends.server), "x");
}

TEST_P(ConnectionSets, ADroppedReceiveDoesNotBringBackAConnectionThatLeft) {
    connect_some(1);
    send_some(0, 1);
    Operation<Arrival> ready = set->receive();
    EXPECT_TRUE(set->remove(links[0].server));
    get(links[0].client.close());
    ready = {};
    EXPECT_EQ(set->size(), 0U);
    EXPECT_EQ(receive_text(links[0].server), "x");
}

TEST_P(ConnectionSets, AFilterLeavesOtherMessagesAlone) {
    connect_some(1);
    set.emplace(*server_worker, TagFilter{2});
    set->add(links[0].server);
    Operation<Arrival> waiting = set->receive();
    send_some(0, 3);
    EXPECT_EQ(get(std::move(waiting)).message->tag(), 2U);
    EXPECT_EQ(get(links[0].server.receive()).tag(), 0U);
}

TEST_P(ConnectionSets, AConnectionThatCannotJoinIsNamed) {
    connect_some(1);
    EXPECT_TRUE(throws([&] { set->add(links[0].server); }, {Errc::invalid_argument, "already"}));
    EXPECT_TRUE(throws([&] { set->add(links[0].client); }, {Errc::invalid_argument, "another worker"}));
    EXPECT_TRUE(throws([&] { set->add({}); }, {Errc::invalid_argument, "empty"}));
}

}  // namespace
}  // namespace belay::test
