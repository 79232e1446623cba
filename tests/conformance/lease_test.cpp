// Rules L1, L2 and L6, and leases that the library keeps.

#include "support/fixture.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <set>

namespace belay::test {
namespace {

BELAY_SUITE(L1);

TEST_P(L1, APeerReachesOnlyTheLentRange) {
    connect();
    for (const Buffer& whole : {zeroed(*server_worker, 300), adopted(300)}) {
        const Loan loan = share(whole.slice(100, 100));
        EXPECT_EQ(loan.region.size(), 100U);
        get(client.write(patterned(*client_worker, 100, 1), loan.region));
        EXPECT_TRUE(fails(client.write(patterned(*client_worker, 101, 2), loan.region), Errc::out_of_bounds));
        EXPECT_TRUE(filled_with(whole.slice(0, 100), 0));
        EXPECT_TRUE(has_pattern(whole.slice(100, 100), 100, 1));
        EXPECT_TRUE(filled_with(whole.slice(200, 100), 0));
    }
}

TEST_P(L1, APeerHasOnlyTheAccessGiven) {
    connect();
    const Buffer local = zeroed(*client_worker, 8);
    const auto allowed = [](const auto& result) {
        if (result) return true;
        EXPECT_TRUE(failed(result, {Errc::access_denied, Effect::none}));
        return false;
    };
    for (const Access access : {Access::read, Access::write, Access::read_write, Access::all}) {
        SCOPED_TRACE(static_cast<int>(access));
        const Loan loan = share(zeroed(*server_worker, 8), {.access = access});
        EXPECT_EQ(loan.region.access(), access);
        EXPECT_EQ(allowed(finish(client.read(local, loan.region))), access != Access::write);
        EXPECT_EQ(allowed(finish(client.write(local, loan.region))), access != Access::read);
        if (testing_gpu_memory() && access == Access::all) continue;  // Atomics need host memory.
        EXPECT_EQ(allowed(finish(client.fetch_add(loan.region, 1))), access == Access::all);
        EXPECT_EQ(allowed(finish(client.compare_exchange(loan.region, 0, 1))), access == Access::all);
    }
}

TEST_P(L1, ReadOnlyMemoryCanBeLentOnlyForReading) {
    connect();
    const auto contents = std::make_shared<const std::vector<std::byte>>(pattern(5000, 1));
    const Buffer memory = Buffer::adopt_read_only(*contents, contents);
    for (const Access access : {Access::write, Access::read_write, Access::all}) {
        EXPECT_TRUE(fails(server.lend(memory, {.access = access}), Errc::access_denied));
    }
    const Loan loan = share(memory, {.access = Access::read});
    const Buffer local = zeroed(*client_worker, 5000);
    get(client.read(local, loan.region));
    EXPECT_TRUE(same(local, *contents));
    EXPECT_TRUE(fails(client.read(memory, loan.region), Errc::access_denied));
}

TEST_P(L1, ALeaseWorksThroughOneConnectionOnly) {
    connect();
    Link other = link();
    const Buffer memory = zeroed(*server_worker, 64);
    const Loan loan = share(memory);
    EXPECT_TRUE(fails(other.client.open(loan.lease.token()), Errc::revoked));
    EXPECT_TRUE(fails(server.open(loan.lease.token()), Errc::revoked));
    EXPECT_TRUE(
        fails(other.client.write(patterned(*client_worker, 64, 1), loan.region), Errc::invalid_argument));
    EXPECT_TRUE(fails(other.client.hand_back(loan.region), Errc::invalid_argument));
    EXPECT_TRUE(filled_with(memory, 0));
    EXPECT_TRUE(talks(other.client, other.server));
}

TEST_P(L1, TokensAreNeitherReusedNorAlike) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    std::set<std::array<std::byte, 16>> seen;
    Token previous{};
    int changed_bits = 0;
    for (int i = 0; i < 100; ++i) {
        Lease lease = get(server.lend(memory));
        const Token token = lease.token();
        EXPECT_TRUE(seen.insert(token.bytes).second);
        for (std::size_t at = 0; at < token.bytes.size(); ++at) {
            changed_bits += std::popcount(std::to_integer<unsigned>(token.bytes[at] ^ previous.bytes[at]));
        }
        previous = token;
        get(lease.revoke());
    }
    EXPECT_GT(changed_bits / 100, 28) << "64 random bits would change 32 at a time";
}

TEST_P(L1, ATokenThatIsWrongInAnyByteOpensNothing) {
    connect();
    const Lease lease = get(server.lend(zeroed(*server_worker, 64)));
    EXPECT_TRUE(fails(client.open(Token{}), Errc::revoked));
    for (std::size_t at = 0; at < sizeof(Token); ++at) {
        Token wrong = lease.token();
        wrong.bytes[at] ^= std::byte{1};
        EXPECT_TRUE(fails(client.open(wrong), Errc::revoked)) << "byte " << at;
    }
    EXPECT_TRUE(finish(client.open(lease.token())));
}

TEST_P(L1, ALateOpenIsRevokedAndCostsNothing) {
    connect();
    Lease lease = get(server.lend(zeroed(*server_worker, 64)));
    Operation<RemoteRegion> open = client.open(lease.token());
    get(lease.revoke());
    EXPECT_TRUE(fails(std::move(open), Errc::revoked));
    EXPECT_TRUE(fails(client.open(lease.token()), Errc::revoked));
    EXPECT_TRUE(still_connected());
}

TEST_P(L1, ATokenFromBeforeARestartIsRefused) {
    connect();
    const Token old = get(server.lend(zeroed(*server_worker, 64))).token();
    wind_down();
    connect();
    const Lease fresh = get(server.lend(zeroed(*server_worker, 64)));
    EXPECT_TRUE(fails(client.open(old), Errc::revoked));
}

TEST_P(L1, ScatteredPagesLookContiguousAndHideTheGaps) {
    connect();
    const std::array<Range, 4> pages = {{{12'000, 4096}, {100, 1}, {4096, 5000}, {9096, 903}}};
    const std::vector<std::byte> contents = pattern(10'000, 1);
    for (const Buffer& whole : {zeroed(*server_worker, 20'000), adopted(20'000)}) {
        Lease lease = get(server.lend_pages(whole, pages));
        const RemoteRegion region = get(client.open(lease.token()));
        ASSERT_EQ(region.size(), contents.size());
        get(client.write(client_worker->copy(contents), region, {.notify = 7}));
        EXPECT_EQ(get(lease.notification()), 7U);

        std::vector<std::byte> expected(whole.size());
        Bytes rest = contents;
        for (const Range page : pages) {
            std::ranges::copy(rest.first(page.size), expected.data() + page.offset);
            rest = rest.subspan(page.size);
        }
        EXPECT_TRUE(same(whole, expected));

        const Buffer across = zeroed(*client_worker, 5200);
        get(client.read(across, region.slice(4000, 5200)));
        EXPECT_TRUE(same(across, Bytes(contents).subspan(4000, 5200)));
    }
}

TEST_P(L1, ThousandsOfPagesMakeOneRegion) {
    connect();
    const std::size_t count = 3000;
    const Buffer whole = patterned(*server_worker, count * 16, 1);
    std::vector<Range> pages;
    std::vector<std::byte> expected;
    const Contents contents(whole);
    for (std::size_t i = count; i-- > 0;) {
        pages.push_back({i * 16, 8});
        const Bytes page = contents.bytes().subspan(i * 16, 8);
        expected.insert(expected.end(), page.begin(), page.end());
    }
    const Lease lease = get(server.lend_pages(whole, pages));
    const Buffer local = zeroed(*client_worker, expected.size());
    get(client.read(local, get(client.open(lease.token()))));
    EXPECT_TRUE(same(local, expected));
}

TEST_P(L1, PathSaysWhetherTheOwnerIsNeeded) {
    BELAY_SKIP_ON_GPU("on shm, GPU memory always needs its owner's worker");
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    EXPECT_FALSE(get(server.lend(zeroed(*server_worker, 64), checked_lease)).native());
    Result<Lease> insisted = finish(server.lend(memory, {.path = Path::native}));
    if (variant.native() || (variant.on_library() && variant.path != Path::checked)) {
        EXPECT_TRUE(insisted->native());
    } else {
        EXPECT_TRUE(failed(insisted, Errc::unsupported));
    }

    const Loan loan = share(memory);
    EXPECT_EQ(loan.lease.native(), variant.native());
    stall(server_worker);
    Operation<void> write = client.write(patterned(*client_worker, 64, 1), loan.region);
    if (!variant.spares_owner()) {
        let_run();
        EXPECT_FALSE(write.ready());
        EXPECT_TRUE(filled_with(memory, 0));
        resume();
    }
    get(std::move(write));
    EXPECT_TRUE(has_pattern(memory, 64, 1));
}

class L2 : public Conformance {
protected:
    void SetUp() override {
        connect();
        memory = zeroed(*server_worker, 64);
    }
    void TearDown() override {
        memory = {};
        Conformance::TearDown();
    }
    void expect_out_of_reach(const RemoteRegion& region) {
        EXPECT_FALSE(memory.busy());
        EXPECT_TRUE(fails(client.write(patterned(*client_worker, 64, 1), region), Errc::revoked));
        EXPECT_TRUE(fails(client.read(zeroed(*client_worker, 64), region), Errc::revoked));
        EXPECT_TRUE(still_connected());
        EXPECT_TRUE(filled_with(memory, 0));
    }

    Buffer memory;
};
BELAY_ON_EVERY_VARIANT(L2);

TEST_P(L2, RevokeEndsALease) {
    Loan loan = share(memory, {.access = Access::all});
    Operation<std::uint32_t> notification = loan.lease.notification();
    get(loan.lease.revoke());
    EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::revoked);
    EXPECT_TRUE(fails(std::move(notification), Errc::revoked));
    EXPECT_TRUE(testing_gpu_memory() || fails(client.fetch_add(loan.region, 1), Errc::revoked));
    EXPECT_TRUE(fails(client.hand_back(loan.region), Errc::revoked));
    expect_out_of_reach(loan.region);
}

TEST_P(L2, DroppingOrReplacingTheHandleEndsALease) {
    Loan loan = share(memory);
    loan.lease = get(server.lend(zeroed(*server_worker, 64)));
    get(server_worker->settled(memory));
    expect_out_of_reach(loan.region);
}

TEST_P(L2, ItsLifetimeEndsALease) {
    const Duration lifetime = stretched(100ms);
    const auto began = now();
    Lease lease = get(server.lend(memory, {.lifetime = lifetime}));
    Result<RemoteRegion> region = finish(client.open(lease.token()));
    EXPECT_EQ(get(lease.ended()), LeaseEnd::expired);
    EXPECT_GE(now() - began, lifetime);
    // A slow machine may have opened it too late.
    if (region) expect_out_of_reach(*region);
}

TEST_P(L2, AnExpiryIsToldFromARevoke) {
    connect();
    const Buffer local = zeroed(*client_worker, 8);
    Loan expiring = share(zeroed(*server_worker, 8), {.lifetime = stretched(300ms)});
    Loan revoked = share(zeroed(*server_worker, 8), {.lifetime = 1h});
    Operation<std::uint32_t> notified = expiring.lease.notification();
    get(revoked.lease.revoke());
    EXPECT_EQ(get(expiring.lease.ended()), LeaseEnd::expired);
    EXPECT_TRUE(still_connected());

    const Expected expired(Errc::revoked, "it expired");
    EXPECT_TRUE(fails(std::move(notified), expired));
    EXPECT_TRUE(fails(client.write(local, expiring.region), expired));
    EXPECT_TRUE(fails(client.hand_back(expiring.region), expired));
    const Result<void> late = finish(client.write(local, revoked.region));
    ASSERT_TRUE(failed(late, Errc::revoked));
    EXPECT_FALSE(contains(late.error().message(), "expired"));
}

TEST_P(L2, ThePeerReleasingItsLastHandleEndsALease) {
    Loan loan = share(memory);
    Operation<LeaseEnd> ended = loan.lease.ended();
    RemoteRegion slice = loan.region.slice(8, 8);
    loan.region = {};
    let_run();
    EXPECT_FALSE(ended.ready());

    Operation<void> write = client.write(patterned(*client_worker, 8, 1), std::exchange(slice, {}));
    get(std::move(write));
    EXPECT_EQ(get(std::move(ended)), LeaseEnd::released);
    EXPECT_TRUE(has_pattern(memory.slice(8, 8), 8, 1));
    EXPECT_TRUE(fails(client.open(loan.lease.token()), Errc::revoked));
}

TEST_P(L2, HandingBackEndsALeaseAndEveryCopyOfItsRegion) {
    Loan loan = share(memory);
    get(client.hand_back(loan.region.slice(8, 8)));
    EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::released);
    const Buffer returned = get(server.receive_buffer());
    EXPECT_EQ(address_of(returned), address_of(memory));
    EXPECT_EQ(returned.size(), memory.size());
    expect_out_of_reach(loan.region);
}

TEST_P(L2, TheConnectionsEndEndsALease) {
    Loan loan = share(memory);
    client.abort();
    EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::disconnected);
    EXPECT_FALSE(memory.busy());
}

TEST_P(L2, AnEndedLeaseIsAbandonedWorkUntilItIsFenced) {
    Loan loan = share(memory);
    stall(client_worker);
    Operation<void> revoke = loan.lease.revoke();
    // Whether the fence needs the peer depends on the path; the memory must follow it either way.
    EXPECT_EQ(memory.busy(), !revoke.ready());
    EXPECT_EQ(server_worker->stats().leases, revoke.ready() ? 0U : 1U);
    resume();
    get(std::move(revoke));
    EXPECT_FALSE(memory.busy());
    EXPECT_EQ(server_worker->stats().leases, 0U);
}

TEST_P(L2, ALeaseKeepsItsMemoryAliveUntilItIsFenced) {
    std::weak_ptr<void> owner;
    Loan loan = share(adopted(64, &owner));
    get(client.write(zeroed(*client_worker, 64), loan.region));
    EXPECT_FALSE(owner.expired());
    get(loan.lease.revoke());
    EXPECT_TRUE(eventually([&] { return owner.expired(); }));
}

TEST_P(L2, UnreadNotificationsSurviveOnlyAnEndByThePeer) {
    Loan revoked = share(memory);
    Loan released = share(zeroed(*server_worker, 64));
    for (const Loan* loan : {&revoked, &released}) {
        get(client.write(zeroed(*client_worker, 64), loan->region, {.notify = 5}));
    }
    released.region = {};
    get(released.lease.ended());
    get(revoked.lease.revoke());
    EXPECT_TRUE(fails(revoked.lease.notification(), Errc::revoked));
    EXPECT_EQ(get(released.lease.notification()), 5U);
    EXPECT_TRUE(fails(released.lease.notification(), Errc::revoked));
}

TEST_P(L2, AnOfferEndsWhenItIsHandedBackWithItsWritesInPlace) {
    get(server.offer(memory, {.access = Access::write}));
    const RemoteRegion region = get(client.receive_region());
    EXPECT_EQ(region.access(), Access::write);
    Operation<void> write = client.write(patterned(*client_worker, 64, 1), region);
    Operation<void> hand_back = client.hand_back(region);
    EXPECT_TRUE(has_pattern(get(server.receive_buffer()), 64, 1));
    EXPECT_EQ(server_worker->stats().leases, 0U);
    get(std::move(write));
    get(std::move(hand_back));
}

TEST_P(L2, AnOfferEndsByReleaseOrLifetimeWithNothingToReceive) {
    get(server.offer(memory));
    get(client.receive_region());
    get(server_worker->settled(memory));

    get(server.offer(memory, {.lifetime = stretched(100ms)}));
    const RemoteRegion region = get(client.receive_region());
    get(server_worker->settled(memory));
    expect_out_of_reach(region);
    EXPECT_TRUE(fails(server.receive_buffer().timeout(1ms), Errc::timed_out));
}

BELAY_SUITE(L6);

TEST_P(L6, RequestedMemoryIsZeroedAndAligned) {
    connect();
    // Each size comes twice, so that the second meets the memory that the first one dirtied.
    for (const std::size_t size : {1U, 1U, 100U, 100U, 5000U, 5000U, 300'000U, 300'000U}) {
        const RemoteRegion region = get(client.request_region(size));
        ASSERT_EQ(region.size(), size);
        const Buffer local = patterned(*client_worker, size, 1);
        get(client.read(local, region));
        EXPECT_TRUE(filled_with(local, 0));

        get(client.write(patterned(*client_worker, size, 2), region));
        get(client.hand_back(region));
        const Buffer returned = get(server.receive_buffer());
        EXPECT_TRUE(has_pattern(returned, size, 2));
        EXPECT_EQ(reinterpret_cast<std::uintptr_t>(returned.bytes().data()) % 64, 0U);
    }
}

TEST_P(L6, RequestsStayWithinThePeersLimit) {
    use_small_window();
    server_options.peer_memory_limit = 4 * mib;
    connect();
    EXPECT_TRUE(fails(client.request_region(4 * mib + 1), {Errc::out_of_memory, "limit"}));
    EXPECT_TRUE(fails(client.request_region(std::numeric_limits<std::size_t>::max()), Errc::out_of_memory));
    RemoteRegion held = get(client.request_region(2 * mib + 1));
    EXPECT_GT(server_worker->stats().bytes_for_peers, 2 * mib);
    EXPECT_TRUE(fails(client.request_region(2 * mib), Errc::out_of_memory));

    held = {};
    until([&] { return server_worker->stats().leases == 0; });
    EXPECT_TRUE(finish(client.request_region(2 * mib)));
}

TEST_P(L6, RequestsStayWithinTheLimitOfAllPeers) {
    use_small_window();
    server_options.peer_memory_limit = server_options.total_peer_memory_limit = 4 * mib;
    connect();
    Link other = link();
    const RemoteRegion held = get(client.request_region(2 * mib + 1));
    EXPECT_TRUE(fails(other.client.request_region(2 * mib), Errc::out_of_memory));
    EXPECT_TRUE(finish(other.client.request_region(64 * kib)));
}

TEST_P(L6, MemoryThatWasHandedBackCountsUntilTheOwnerTakesIt) {
    use_small_window();
    server_options.peer_memory_limit = 4 * mib;
    connect();
    get(client.hand_back(get(client.request_region(2 * mib + 1))));
    EXPECT_TRUE(fails(client.request_region(2 * mib), Errc::out_of_memory));
    const Buffer taken = get(server.receive_buffer());
    EXPECT_TRUE(finish(client.request_region(2 * mib)));
}

}  // namespace
}  // namespace belay::test
