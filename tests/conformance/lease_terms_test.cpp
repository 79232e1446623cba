// Rule L7, the cap on what a peer may request, and what an owner can see of its leases.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

class L7 : public Conformance {
protected:
    /// A variant that insists on the native path would refuse buffers of several allocations.
    LeaseOptions for_several_allocations() const {
        return {.path = variant.path == Path::native ? Path::checked : Path::automatic};
    }
};
BELAY_ON_EVERY_VARIANT(L7);

TEST_P(L7, SeveralBuffersLookLikeOneRegion) {
    connect();
    const Buffer pool = zeroed(*server_worker, 64 * kib);
    const std::vector<std::vector<Buffer>> lists{
        {adopted(5 * kib), Buffer::adopt({}, nullptr), zeroed(*server_worker, 3), adopted(9 * kib)},
        {pool.slice(40 * kib, 5 * kib), pool.slice(0, 3), pool.slice(20 * kib, 9 * kib)}};
    for (const std::vector<Buffer>& buffers : lists) {
        const bool one_allocation = &buffers == &lists.back();
        Lease lease =
            get(server.lend_buffers(buffers, one_allocation ? LeaseOptions() : for_several_allocations()));
        EXPECT_EQ(lease.native(), variant.native() && one_allocation);
        const RemoteRegion region = get(client.open(lease.token()));
        ASSERT_EQ(region.size(), (14 * kib) + 3);

        const Buffer source = patterned(*client_worker, region.size(), 1),
                     copy = zeroed(*client_worker, region.size());
        get(client.write(source, region));
        get(client.read(copy, region));
        EXPECT_TRUE(same(copy, source));
        get(client.hand_back(region));
        std::size_t offset = 0;
        for (const Buffer& buffer : buffers) {
            const Buffer returned = get(server.receive_buffer());
            EXPECT_EQ(address_of(returned), address_of(buffer));
            EXPECT_TRUE(same(buffer, source.slice(offset, buffer.size())));
            offset += buffer.size();
        }
    }
    EXPECT_TRUE(filled_with(pool.slice(3, (20 * kib) - 3), 0));
}

TEST_P(L7, OneFenceCoversEveryBuffer) {
    connect();
    const std::size_t half = variant.large() / 2;
    std::weak_ptr<void> owner;
    std::vector buffers{zeroed(*server_worker, half), adopted(half, &owner)};
    Lease lease = get(server.lend_buffers(buffers, for_several_allocations()));
    const RemoteRegion region = get(client.open(lease.token()));
    const Operation<void> settled = server_worker->settled(buffers[0]);
    Operation<void> write = client.write(patterned(*client_worker, 2 * half, 1), region);
    turn();
    EXPECT_FALSE(settled.ready());

    get(lease.revoke());
    for (const Buffer& buffer : buffers) fill(buffer, 0);
    static_cast<void>(finish(std::move(write)));
    for (const Buffer& buffer : buffers) EXPECT_TRUE(filled_with(buffer, 0));
    buffers.clear();
    EXPECT_TRUE(owner.expired());
}

TEST_P(L7, BuffersThatCannotBeLentTogetherAreRefused) {
    connect();
    static constexpr std::array<std::byte, 8> constant{};
    const std::array apart{adopted(8), adopted(8)}, with_empty{adopted(8), Buffer()},
        with_constant{adopted(8), Buffer::adopt_read_only(constant, nullptr)};
    EXPECT_TRUE(has_failed(server.lend_buffers({}), Errc::invalid_argument));
    EXPECT_TRUE(has_failed(server.lend_buffers(with_empty), Errc::invalid_argument));
    EXPECT_TRUE(has_failed(server.lend_buffers(with_constant), Errc::access_denied));
    EXPECT_TRUE(has_failed(server.lend_buffers(apart, {.path = Path::native}), Errc::unsupported));
    EXPECT_EQ(server.stats().leases, 0U);
}

TEST_P(L7, ALifetimeCanBeRenewedUntilItEnds) {
    connect();
    const Buffer local = zeroed(*client_worker, 8);
    Lease lease = get(server.lend(zeroed(*server_worker, 8), {.lifetime = stretched(100ms)}));
    ASSERT_TRUE(lease.renew(Duration::max()));
    const RemoteRegion region = get(client.open(lease.token()));
    get(server_worker->sleep(stretched(120ms)));
    get(client.write(local, region));

    ASSERT_TRUE(lease.renew(1ms));
    EXPECT_EQ(get(lease.ended()), LeaseEnd::expired);
    EXPECT_FALSE(lease.renew(1h));
    EXPECT_TRUE(fails(client.write(local, region), Errc::revoked));
}

TEST_P(L7, ALifetimeThatHasPassedUnnoticedIsNotRenewed) {
    connect();
    Lease lease = get(server.lend(zeroed(*server_worker, 8), {.lifetime = 1h}));
    ASSERT_TRUE(lease.renew(0s));
    EXPECT_FALSE(lease.renew(1h));
    EXPECT_EQ(get(lease.ended()), LeaseEnd::expired);
    EXPECT_TRUE(throws([] { Lease().renew(1h); }, Errc::invalid_argument));
}

BELAY_SUITE(Owner);

TEST_P(Owner, CapsTheAccessThatAPeerMayRequest) {
    server_options.max_requested_access = Access::write;
    connect();
    for (const Access access : {Access::read, Access::read_write, Access::all})
        EXPECT_TRUE(fails(client.request_region(8, {.access = access}),
                          {Errc::access_denied, "max_requested_access"}));
    EXPECT_EQ(server_worker->stats().bytes_allocated, 0U);
    EXPECT_EQ(get(client.request_region(8, {.access = Access::write})).access(), Access::write);
}

TEST_P(Owner, CountsWhatPeersDoOnTheCheckedPath) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    const Loan loan = share(zeroed(*server_worker, 300 * kib), checked_lease);
    get(client.write(zeroed(*client_worker, 300 * kib), loan.region));
    get(client.read(zeroed(*client_worker, 200 * kib), loan.region));
    get(client.fetch_add(loan.region, 1));
    const Counters totals = server_worker->stats().totals;
    EXPECT_EQ(totals.bytes_written_by_peer, 300 * kib);
    EXPECT_EQ(totals.bytes_read_by_peer, 200 * kib);
    EXPECT_EQ(totals.atomics_by_peer, 1U);
}

TEST_P(Owner, CanWaitForAbandonedWorkAloneUnderALiveLease) {
    connect();
    const Loan loan = share(zeroed(*server_worker, 64), checked_lease);
    const Buffer pool = zeroed(*client_worker, 256);
    const Lease lease = get(client.lend(pool, {.access = Access::read}));
    stall(server_worker);
    client.read(pool.slice(0, 64), loan.region).detach();
    client.write(pool.slice(64, 64), loan.region).detach();

    get(client_worker->not_busy(pool.slice(128, 128)));
    EXPECT_TRUE(fails(client_worker->not_busy(pool.slice(64, 1)).timeout(1ms), Errc::timed_out));
    Operation<void> free_again = client_worker->not_busy(pool);
    const Operation<void> settled = client_worker->settled(pool);
    resume();
    get(std::move(free_again));
    EXPECT_FALSE(pool.busy());
    EXPECT_FALSE(settled.ready());
}

}  // namespace
}  // namespace belay::test
