// A peer that stalls or dies at a chosen moment.

#include "faults/peer.hpp"

namespace belay::test {
namespace {

using LostPeer = Faults;
BELAY_ON_EVERY_VARIANT(LostPeer);

TEST_P(LostPeer, PagesThatWaitOnAWriterComeBackWhenItDies) {
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        const RemoteRegion region = borrow(worker, connection);
        const Buffer source = patterned(worker, region.size(), 1);
        worker.run(connection.write(source, region, {.notify = 1}));
        for (const auto end = Clock::now() + patience; Clock::now() < end;) {
            worker.run(connection.write(source, region));
        }
    });
    const Buffer pages = zeroed(*client_worker, mib);
    auto owner = std::make_shared<int>();
    const std::weak_ptr<int> in_use = owner;
    Lease lease = lend_to_child(pages.with_owner(std::move(owner)));
    get(lease.notification());
    child->stop();
    lease = {};
    let_run();
    EXPECT_EQ(pages.busy(), !in_use.expired());

    child->kill();
    EXPECT_TRUE(eventually([&] { return in_use.expired(); }, stretched(1s)));
    fill(pages, canary);
    let_run();
    EXPECT_TRUE(filled_with(pages, canary));
}

TEST_P(LostPeer, ATransferToAStoppedPeerTimesOutAndLetsGoWhenThePeerDies) {
    const auto child = connect_to_process(serve_connection);
    const RemoteRegion region = get(client.request_region(64 * kib, checked_lease));
    const Buffer local = zeroed(*client_worker, 64 * kib);
    child->stop();
    EXPECT_TRUE(fails(client.read(local, region).timeout(10ms), {Errc::timed_out, Effect::unknown}));
    EXPECT_TRUE(local.busy());

    child->kill();
    EXPECT_TRUE(eventually([&] { return !local.busy(); }, stretched(1s)));
    EXPECT_EQ(client_worker->stats().operations_abandoned, 0U);
    EXPECT_TRUE(fails(client.read(local, region), Errc::peer_lost));
}

TEST_P(LostPeer, AStoppedPeerIsNotLostAndRecoversFully) {
    client_options.peer_timeout = 2s;
    const auto child = connect_to_process(serve_connection);
    const RemoteRegion region = get(client.request_region(variant.large(), checked_lease));
    const Buffer local = zeroed(*client_worker, variant.large());
    child->stop();
    Operation<void> write = client.write(patterned(*client_worker, variant.large(), 1), region);
    EXPECT_TRUE(fails(client.read(local, region).timeout(client_options.peer_timeout + 1s), Errc::timed_out));
    EXPECT_FALSE(write.ready());

    child->resume();
    get(std::move(write));
    get(client_worker->settled(local));
    get(client.read(local, region));
    EXPECT_TRUE(has_pattern(local, variant.large(), 1));
}

TEST_P(LostPeer, APeerKilledInMidTransferFailsItsConnectionAlone) {
    const auto child = connect_to_process([&](Worker& worker, Connection& connection) {
        worker.run(connection.send("next comes a long one"));
        worker.run(connection.receive());
        connection.send(zeroed(worker, 2 * variant.large())).detach();
        serve(worker);
    });
    Connection doomed = client;
    connect();
    get(doomed.receive());
    const std::size_t before = client_worker->stats().bytes_allocated;
    Operation<Message> half = doomed.receive();
    get(doomed.send("go"));
    until([&] { return client_worker->stats().bytes_allocated > before + variant.large(); });
    child->kill();

    const Result<Message> result = finish(std::move(half));
    EXPECT_TRUE(result ? Check(result->size() == 2 * variant.large()) : failed(result, Errc::peer_lost));
    EXPECT_TRUE(fails(doomed.receive(), Errc::peer_lost));
    EXPECT_TRUE(still_connected());
}

TEST_P(LostPeer, WritingToADeadPeerEndsInPeerLost) {
    const auto child = connect_to_process(serve_connection);
    const RemoteRegion region = get(client.request_region(64));
    const Buffer source = zeroed(*client_worker, 64);
    child->kill();
    Result<void> result;
    until([&] {
        result = finish(client.write(source, region));
        return !result;
    });
    EXPECT_TRUE(failed(result, Errc::peer_lost));
}

TEST_P(LostPeer, KeysFromBeforeARestartAreRefused) {
    // Both lives make the same calls, so whatever is counted rather than random comes out the same.
    const auto life = [](Worker& worker, Listener& door) {
        Connection connection = worker.run(door.accept());
        const Buffer memory = zeroed(worker, 4 * kib);
        const Lease lease = worker.run(connection.lend(memory));
        worker.run(connection.send(lease.token().bytes));
        worker.run(connection.receive());
        EXPECT_TRUE(filled_with(memory, 0));
    };
    std::array<std::string, 2> addresses;
    const auto first = listen_in_process(addresses[0], life), second = listen_in_process(addresses[1], life);
    start();
    client = get(client_worker->connect(addresses[0]));
    Connection old_connection = client;
    const auto old_token = get(client.receive()).load<Token>();
    const RemoteRegion old_region = get(client.open(old_token));
    first->kill();

    client = get(client_worker->connect(addresses[1]));
    const RemoteRegion new_region = get(client.open(get(client.receive()).load<Token>()));
    const Buffer source = patterned(*client_worker, 4 * kib, 1);
    EXPECT_TRUE(fails(client.open(old_token), Errc::revoked));
    EXPECT_TRUE(fails(client.write(source, old_region), Errc::invalid_argument));
    EXPECT_TRUE(fails(old_connection.write(source, old_region), Errc::peer_lost));
    get(client.send("look"));
    EXPECT_EQ(exit_status(*second), 0);
}

}  // namespace
}  // namespace belay::test
