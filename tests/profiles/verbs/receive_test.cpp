// Connections that share their receives.
#include "profiles/verbs/rig.hpp"

namespace belay::test {
namespace {

constexpr std::size_t most_of_a_slot = 12 * kib;

TEST_F(OnMlx5, AnIdlePeerPinsLittle) {
    constexpr std::size_t peers = 100;
    connect();
    std::vector<Link> links;
    while (links.size() + 1 < peers) {
        Link& added = links.emplace_back(link());
        ASSERT_TRUE(talks(added.client, added.server));
    }
    const std::size_t each_end = logged().bytes_registered / (2 * peers);
    RecordProperty("bytes_for_each_peer", static_cast<int>(each_end));
    EXPECT_LT(each_end, 96 * kib);
}

TEST_F(OnMlx5, MoreThanTheSharedReceivesArriveWholeAndInOrder) {
    constexpr std::size_t burst = 16;
    server_options.verbs.shared_receives = 8;
    client_options.verbs.rnr_retry_count = 0;
    connect();
    std::vector<Link> links;
    while (links.size() < 4) links.push_back(link());
    stall(server_worker);
    std::vector<Operation<void>> sends;
    sends.reserve(burst * links.size());
    for (std::size_t seed = 0; seed < burst * links.size(); ++seed)
        sends.push_back(links[seed % links.size()].client.send(pattern(most_of_a_slot, seed)));
    let_run();
    resume();
    for (std::size_t seed = 0; seed < burst * links.size(); ++seed)
        ASSERT_TRUE(brings(links[seed % links.size()].server.receive(), most_of_a_slot, seed));
    get_all(sends);
}

// The device drops the completions of a queue pair that is destroyed, and their receives with them.
TEST_F(OnMlx5, ConnectionsThatEndUnreadLeaveTheReceivesToTheRest) {
    server_options.verbs.shared_receives = 8;
    connect();
    const auto abort_one_unread = [this] {
        Link doomed = link();
        stall(server_worker);
        for (int count = 0; count < 12; ++count) doomed.client.send(pattern(most_of_a_slot, 1)).detach();
        let_run();
        doomed.server.abort();
        resume();
        get(doomed.client.ended());
    };
    for (int round = 0; round < 8; ++round) {
        abort_one_unread();
        ASSERT_TRUE(still_connected());
    }
}

TEST_F(OnMlx5, ALeaseWhoseGrantCannotGetThroughIsFencedByHangingUp) {
    client_options.verbs.shared_receives = 2;
    server_options.revoke_grace = 20ms;
    connect();
    stall(client_worker);
    for (int count = 0; count < 6; ++count) server.send(pattern(most_of_a_slot, 1)).detach();
    std::weak_ptr<void> owner;
    get(server.offer(adopted(kib, &owner), {.lifetime = 300ms}));
    until([&] { return owner.expired(); });
    EXPECT_EQ(server.state(), Connection::State::ended);
    resume();
}

TEST_F(OnMlx5, APeerThatTakesNothingLeavesTheOthersASlotToSendFrom) {
    server_options.verbs.shared_receives = 4;
    connect();
    Worker other(server_options);
    Listener door = other.listen(address());
    Operation<Connection> accepting = door.accept(), connecting = client_worker->connect(door.address());
    until([&] {
        other.poll();
        return accepting.ready() && connecting.ready();
    });
    Connection far = get(std::move(accepting)), near = get(std::move(connecting));

    std::vector<Link> links;
    while (links.size() < 9) links.push_back(link());
    stall(server_worker);
    for (Link& stuck : links) {
        for (int count = 0; count < 20; ++count) stuck.client.send(pattern(most_of_a_slot, 1)).detach();
    }
    for (std::size_t seed = 0; seed < 20; ++seed) near.send(pattern(most_of_a_slot, seed)).detach();
    for (std::size_t seed = 0; seed < 20; ++seed) {
        Operation<Message> receive = far.receive();
        until([&] {
            other.poll();
            return receive.ready();
        });
        ASSERT_TRUE(brings(std::move(receive), most_of_a_slot, seed));
    }
    resume();
    far.abort();
}

}  // namespace
}  // namespace belay::test
