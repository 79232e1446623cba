// A stalled process comes back to memory that has been put to another use.

#include "faults/peer.hpp"

#include <array>

namespace belay::test {
namespace {

using LateAccess = Faults;
BELAY_ON_EVERY_VARIANT(LateAccess);

TEST_P(LateAccess, AnAbortedRequestsWriteNeverReachesTheNextRequestsPages) {
    constexpr std::size_t page = 16 * kib;
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        const RemoteRegion aborted = borrow(worker, connection);
        const RemoteRegion other = borrow(worker, connection);
        const Buffer stale = patterned(worker, 2 * page, 1);
        stop_self();
        const Result<void> unaware = result_of(worker, connection.write(stale, aborted));
        EXPECT_TRUE(unaware || failed(unaware, Errc::revoked));

        const RemoteRegion next = borrow(worker, connection);
        worker.run(connection.write(patterned(worker, page, 2), next));
        EXPECT_TRUE(failed(result_of(worker, connection.write(stale, aborted)), Errc::revoked));
        worker.run(connection.write(patterned(worker, page, 3), other));
    });
    const Buffer pool = zeroed(*client_worker, 3 * page);
    const Buffer first = pool.slice(0, page), between = pool.slice(page, page);
    const Buffer last = pool.slice(2 * page, page);
    const std::array<Range, 2> pages{{{0, page}, {2 * page, page}}};
    Lease aborted = get(client.lend_pages(pool, pages, {.access = Access::write}));
    get(client.send(aborted.token().bytes));
    const Lease other = lend_to_child(between);
    until_stopped(*child);

    Operation<void> revoke = aborted.revoke();
    if (variant.fences_by_recall()) {  // To spare the connection, such a fence waits for the writer to answer
                                       // the recall.
        let_run();
        EXPECT_FALSE(revoke.ready());
        EXPECT_TRUE(first.busy() && last.busy() && !between.busy());
        child->resume();
    }
    get(std::move(revoke));
    fill(last, canary);
    const Lease next = lend_to_child(first);
    child->resume();

    EXPECT_EQ(exit_status(*child), 0);
    EXPECT_TRUE(fails(client.receive(), Errc::closed));
    get(client_worker->settled(pool));
    EXPECT_TRUE(has_pattern(first, page, 2));
    EXPECT_TRUE(has_pattern(between, page, 3));
    EXPECT_TRUE(filled_with(last, canary));
}

TEST_P(LateAccess, ASlowServerCannotReadTheNextCallsData) {
    client_options.revoke_grace = 20ms;
    for (const bool from_pool : {true, false}) {
        if (!from_pool && !variant.works_in_later_children()) break;
        wind_down();
        const auto child = connect_to_process([this](Worker& worker, Connection& connection) {
            const RemoteRegion arguments = borrow(worker, connection);
            const Buffer seen = zeroed(worker, arguments.size());
            stop_self();
            const Result<void> late = result_of(worker, connection.read(seen, arguments));
            // The recall of a shared key races with the end of the queue pair, which is its fence.
            if (!variant.shared_keys || !failed(late, Errc::peer_lost)) {
                EXPECT_TRUE(failed(late, Errc::revoked));
            }
            worker.run(worker.settled(seen));
            EXPECT_TRUE(filled_with(seen, 0));
        });
        const Buffer arguments = from_pool ? zeroed(*client_worker, 64 * kib) : adopted(64 * kib);
        write_pattern(arguments, 1);
        Lease call = lend_to_child(arguments, {.access = Access::read});
        until_stopped(*child);
        EXPECT_TRUE(fails(client.receive().timeout(1ms), Errc::timed_out));
        get(call.revoke());

        write_pattern(arguments, 2);
        // Where the fence cost the connection, either step may be the first to learn of that.
        const Result<Lease> next_call = finish(client.lend(arguments, {.access = Access::read}));
        const bool sent = next_call && finish(client.send(next_call->token().bytes));
        EXPECT_EQ(sent, !variant.fence_disconnects());
        child->resume();
        EXPECT_EQ(exit_status(*child), 0);
    }
}

TEST_P(LateAccess, ATimedOutReadNeverLandsInMemoryThatThePoolHandsOutAgain) {
    constexpr std::size_t size = 256 * kib;
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        for (const LeaseOptions options : {checked_lease, LeaseOptions{}}) {
            worker.run(connection.offer(patterned(worker, size, 1), options));
        }
        serve(worker);
    });
    for (const bool needs_owner : {true, !variant.spares_owner()}) {
        const RemoteRegion region = get(client.receive_region());
        get(client.read(zeroed(*client_worker, size), region));
        child->stop();
        const Result<void> read = finish(client.read(zeroed(*client_worker, size), region).timeout(0ms));
        if (needs_owner) {
            EXPECT_TRUE(failed(read, {Errc::timed_out, Effect::unknown}));
            EXPECT_GE(client_worker->stats().bytes_held, size);
        }
        std::array<Buffer, 4> handed_out;
        for (Buffer& buffer : handed_out) fill(buffer = zeroed(*client_worker, size), canary);

        child->resume();
        get(client.flush());
        EXPECT_EQ(client_worker->stats().bytes_held, 0U);
        for (const Buffer& buffer : handed_out) EXPECT_TRUE(filled_with(buffer, canary));
    }
}

TEST_P(LateAccess, AnExpiredLeaseIsUselessThoughItsNeighbourInThePoolIsStillLent) {
    client_options.revoke_grace = 20ms;
    const auto child = connect_to_process([this](Worker& worker, Connection& connection) {
        const RemoteRegion neighbour = borrow(worker, connection);
        const Buffer source = patterned(worker, 4 * kib, 1);
        const auto open_next = [&] {
            return result_of(worker, connection.open(worker.run(connection.receive()).load<Token>()));
        };
        Result<RemoteRegion> expiring = open_next();
        for (; !expiring; expiring = open_next()) worker.run(connection.send("too short"));
        stop_self();
        const Result<void> beside = result_of(worker, connection.write(source, neighbour));
        const Result<void> stale = result_of(worker, connection.write(source, *expiring));
        EXPECT_TRUE(variant.fence_disconnects() ? failed(beside, Errc::peer_lost)
                                                : Check(static_cast<bool>(beside)));
        EXPECT_TRUE(failed(stale, variant.fence_disconnects() ? Errc::peer_lost : Errc::revoked));
    });
    const Buffer pool = zeroed(*client_worker, 8 * kib);
    const Buffer memory = pool.slice(0, 4 * kib), beside = pool.slice(4 * kib, 4 * kib);
    Lease neighbour = lend_to_child(beside);
    // On a slow machine, a lease may expire before it is opened.
    for (Duration lifetime = 50ms; !child->stopped(); lifetime *= 2) {
        ASSERT_LT(lifetime, patience);
        Lease lease = lend_to_child(memory, {.lifetime = lifetime});
        ASSERT_EQ(get(lease.ended()), LeaseEnd::expired);
        until([&] { return child->stopped() || client.try_receive(); });
    }
    fill(memory, canary);

    child->resume();
    EXPECT_EQ(exit_status(*child), 0);
    get(neighbour.ended());
    EXPECT_TRUE(filled_with(memory, canary));
    EXPECT_TRUE(variant.fence_disconnects() ? filled_with(beside, 0) : has_pattern(beside, 4 * kib, 1));
}

}  // namespace
}  // namespace belay::test
