// Rule D3 where memory is short: credit must never be why something waits for ever.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

class D3Credit : public Conformance {
protected:
    /// Notifying writes until one has to wait, which is returned.
    Operation<void> flood_notifications(const Buffer& source, const RemoteRegion& region) {
        for (int count = 0; count < 10'000; ++count) {
            Operation<void> write = client.write(source, region, {.notify = 1});
            if (held_back(write)) return write;
            get(std::move(write));
        }
        give_up("the writer never had to wait");
    }
};
BELAY_ON_EVERY_VARIANT(D3Credit);

TEST_P(D3Credit, IdleCreditOfOnePeerMakesWayForTheLargestMessageOfAnother) {
    server_options.total_peer_memory_limit = mib;
    server_options.message_window = 256 * kib;
    connect();
    Link other = link();
    Operation<Message> first = other.server.receive();
    get(other.client.send(pattern(100 * kib, 1)));
    get(std::move(first));
    ASSERT_GT(server_worker->stats().bytes_for_peers, 64 * kib) << "no credit is idle";

    Operation<Message> largest = server.receive();
    get(client.send(pattern(mib, 2)));
    const Message message = get(std::move(largest));
    EXPECT_TRUE(has_pattern(message.bytes(), mib, 2));
    EXPECT_TRUE(talks(other.client, other.server));
}

TEST_P(D3Credit, SendersThatEachHoldSomeCreditDoNotWaitForEachOther) {
    server_options.total_peer_memory_limit = mib;
    server_options.message_window = 256 * kib;
    listen();
    std::array links{link(), link()};
    for (Link& ends : links) {
        Operation<Message> first = ends.server.receive();
        get(ends.client.send(pattern(100 * kib, 1)));
        get(std::move(first));
    }
    ASSERT_GT(server_worker->stats().bytes_for_peers, 128 * kib) << "no credit is idle";

    std::vector<Operation<Message>> receives;
    std::vector<Operation<void>> sends;
    for (Link& ends : links) {
        receives.push_back(ends.server.receive());
        sends.push_back(ends.client.send(pattern(1000 * kib, 2)));
    }
    for (Operation<Message>& receive : receives) EXPECT_EQ(get(std::move(receive)).size(), 1000 * kib);
}

TEST_P(D3Credit, PeersThatHoldMuchLeaveRoomForOneThatHoldsLittle) {
    server_options.total_peer_memory_limit = mib;
    server_options.message_window = 512 * kib;
    listen();
    const Buffer message = client_worker->allocate(16 * kib);
    std::vector<Link> hoarders;
    for (int count = 0; count < 3; ++count) {
        client = hoarders.emplace_back(link()).client;
        server = hoarders.back().server;
        for (int sent = 0; !held_back(client.send(message)); ++sent) ASSERT_LT(sent, 100);
    }
    ASSERT_GT(server_worker->stats().bytes_for_peers, 768 * kib);

    Link modest = link();
    Operation<Message> receive = modest.server.receive();
    get(modest.client.send(pattern(120 * kib, 1)));
    EXPECT_EQ(get(std::move(receive)).size(), 120 * kib);
}

TEST_P(D3Credit, CloseFinishesThoughThePeerHasNoRoomForNotifications) {
    server_options.peer_memory_limit = 64 * kib;
    connect();
    const RemoteRegion everything = get(client.request_region(64 * kib));
    const Loan loan = share(server_worker->allocate(variant.large()));
    Operation<void> waiting = flood_notifications(client_worker->allocate(8), loan.region);

    // The second is still moving its data when the first is refused.
    Operation<void> later =
        client.write(client_worker->allocate(variant.large()), loan.region, {.notify = 2});
    get(client.close());
    EXPECT_TRUE(fails(std::move(waiting), Errc::closed));
    EXPECT_TRUE(fails(std::move(later), Errc::closed));
}

TEST_P(D3Credit, AWriteThatWaitsOnlyToNotifyEndsWithItsCancelOrItsLease) {
    server_options.peer_memory_limit = 64 * kib;
    connect();
    const Loan crowded = share(server_worker->allocate(8));
    const Operation<void> ahead = flood_notifications(client_worker->allocate(8), crowded.region);

    Loan loan = share(server_worker->allocate(8));
    const Buffer source = client_worker->allocate(8);
    Operation<void> cancelled = client.write(source, loan.region, {.notify = 2});
    Operation<void> recalled = client.write(source, loan.region, {.notify = 3});
    ASSERT_TRUE(held_back(cancelled));
    cancelled.cancel();
    until([&] { return !source.busy(); });

    get(loan.lease.revoke());
    EXPECT_TRUE(fails(std::move(recalled), Errc::revoked));
    EXPECT_FALSE(ahead.ready());
}

TEST_P(D3Credit, AnOfferThatExpiresBeforeItsTurnFails) {
    connect();
    EXPECT_TRUE(fails(client.offer(client_worker->allocate(8), {.lifetime = 0ns}), Errc::revoked));
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
