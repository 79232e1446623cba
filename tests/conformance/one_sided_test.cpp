// Writes, reads and atomics: rules D1, D2, D4 and D6.

#include "support/fixture.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <limits>

namespace belay::test {
namespace {

constexpr std::size_t huge = std::numeric_limits<std::size_t>::max();
constexpr LeaseOptions for_atomics{.access = Access::all};

BELAY_SUITE(D1OneSided);

TEST_P(D1OneSided, WritesAndReadsOfEverySizeWorkOnPoolAndAdoptedMemory) {
    connect();
    const std::size_t most = mib + 77;
    const std::vector<std::byte> contents = pattern(most, 1);
    for (const Buffer& remote : {zeroed(*server_worker, most + 4), adopted(most + 4)}) {
        const Loan loan = share(remote);
        for (const Buffer& whole : {zeroed(*client_worker, most + 1), adopted(most + 1)}) {
            fill(remote, 0);
            for (const std::size_t size : {std::size_t{0}, std::size_t{1}, kib - 1, 70 * kib, most}) {
                SCOPED_TRACE(size);
                const Bytes expected = Bytes(contents).first(size);
                const Buffer local = whole.slice(1, size);
                overwrite(local, expected);
                get(client.write(local, loan.region.slice(3, most)));
                EXPECT_TRUE(same(remote.slice(3, size), expected));
                EXPECT_TRUE(filled_with(remote.slice(2, 1), 0) && filled_with(remote.slice(3 + size, 1), 0));

                fill(local, 0);
                get(client.read(local, loan.region.slice(3, most)));
                EXPECT_TRUE(same(local, expected));
            }
        }
    }
}

TEST_P(D1OneSided, AdoptedMemoryOfAnotherProcessIsReachedWithOrWithoutCrossMemoryCalls) {
    BELAY_SKIP_ON_GPU("process_vm_writev is for host memory");
    for (const bool cross_memory : {true, false}) {
        if (!cross_memory && !variant.works_in_later_children()) break;
        wind_down();
        server_options.shm.cross_memory = cross_memory;
        const auto child = connect_to_peer([](Worker& /*worker*/, Connection connection) -> Task<> {
            const Buffer memory = adopted(100 * kib);
            write_pattern(memory, 1);
            co_await connection.offer(memory);
            const Buffer returned = co_await connection.receive_buffer();
            co_await connection.send(returned);
        });
        const RemoteRegion region = get(client.receive_region());
        const Buffer local = zeroed(*client_worker, 100 * kib);
        get(client.read(local, region));
        EXPECT_TRUE(has_pattern(local, 100 * kib, 1));
        get(client.write(patterned(*client_worker, 100 * kib, 2), region));
        get(client.hand_back(region));
        EXPECT_TRUE(has_pattern(get(client.receive()).buffer(), 100 * kib, 2));
        EXPECT_EQ(exit_status(*child), 0);
    }
}

TEST_P(D1OneSided, PreparedMemoryWorksLikeAnyOther) {
    connect();
    const Buffer remote = adopted(256 * kib);
    const Buffer local = patterned(*client_worker, 256 * kib, 1);
    get(server_worker->prepare(remote));
    get(client_worker->prepare(local));
    const Loan loan = share(remote);
    get(client.write(local, loan.region));
    EXPECT_TRUE(has_pattern(remote, 256 * kib, 1));
}

TEST_P(D1OneSided, SizesAndOffsetsGoBeyond32Bits) {
    if (variant.on_device()) GTEST_SKIP() << "a device would pin all 5 GiB";
    connect();
    const std::size_t size = 5120 * mib;
    void* mapping =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) GTEST_SKIP() << "cannot reserve 5 GiB of address space";
    const std::shared_ptr<void> owner(mapping, [](void* start) { ::munmap(start, size); });
    const Buffer sparse = Buffer::adopt({static_cast<std::byte*>(mapping), size}, owner);

    const Loan loan = share(sparse);
    EXPECT_EQ(loan.region.size(), size);
    get(client.write(patterned(*client_worker, 64, 1), loan.region.slice(size - 64, 64)));
    EXPECT_TRUE(has_pattern(sparse.slice(size - 64, 64), 64, 1));
    const Buffer local = zeroed(*client_worker, 64);
    get(client.read_segments(local, loan.region, std::array{Segment{0, size - 64, 64}}));
    EXPECT_TRUE(has_pattern(local, 64, 1));
}

TEST_P(D1OneSided, SegmentsThatExceedTheCacheMoveOnlyTheirOwnBytes) {
    connect();
    if (client.info().transport != "shm") GTEST_SKIP() << "only shm copies differently beyond the cache";
    constexpr std::size_t size = std::size_t{20} << 20;
    // They start and end at every place in a cache line, and some lie within one.
    std::vector<Segment> segments;
    for (std::size_t at = 0, i = 0; at + 20'000 < size; at += segments.back().size + 3, ++i)
        segments.push_back({at, at + (i % 3), i % 2 == 0 ? 1 + (i % 131) : 1 + (i * 97 % 19'000)});
    const Buffer source = patterned(*client_worker, size, 1), remote = zeroed(*server_worker, size);
    std::vector<std::byte> expected_remote(size), expected_local(size);
    const Contents contents(source);
    for (const Segment& segment : segments) {
        const Bytes part = contents.bytes().subspan(segment.local_offset, segment.size);
        std::ranges::copy(part, expected_remote.data() + segment.remote_offset);
        std::ranges::copy(part, expected_local.data() + segment.local_offset);
    }
    const Loan loan = share(remote);
    get(client.write_segments(source, loan.region, segments));
    EXPECT_TRUE(same(remote, expected_remote));

    const Buffer local = zeroed(*client_worker, size);
    get(client.read_segments(local, loan.region, segments));
    EXPECT_TRUE(same(local, expected_local));
}

TEST_P(D1OneSided, SegmentsMoveOnlyTheirOwnBytes) {
    connect();
    // More than one work request, system call or frame has room for.
    std::vector<Segment> segments = {{5, 100'000, 70'000}, {0, 0, 0}};
    for (std::size_t i = 0; i < 1100; ++i) segments.push_back({80'000 + i * 16, 90'000 - i * 32, 1 + i % 16});
    const Buffer source = patterned(*client_worker, 100'000, 1);
    std::vector<std::byte> expected_remote(200'000), expected_local(100'000);
    const Contents contents(source);
    for (const Segment& segment : segments) {
        const Bytes part = contents.bytes().subspan(segment.local_offset, segment.size);
        std::ranges::copy(part, expected_remote.data() + segment.remote_offset);
        std::ranges::copy(part, expected_local.data() + segment.local_offset);
    }
    for (const Buffer& remote : {zeroed(*server_worker, 200'000), adopted(200'000)}) {
        Loan loan = share(remote);
        // The list is a temporary, because it is copied before the call returns.
        Operation<void> write =
            client.write_segments(source, loan.region, std::vector(segments), {.notify = 1});
        get(loan.lease.notification());
        EXPECT_TRUE(same(remote, expected_remote));
        get(std::move(write));

        const Buffer local = zeroed(*client_worker, 100'000);
        get(client.read_segments(local, loan.region, segments));
        EXPECT_TRUE(same(local, expected_local));
        get(client.read_segments(local, loan.region, {}));
    }
}

TEST_P(D1OneSided, FlushWaitsForEveryEarlierOperationAbandonedOnesToo) {
    connect();
    get(client.flush());
    const Buffer remote = zeroed(*server_worker, 128);
    const Loan loan = share(remote, checked_lease);
    const Buffer local = zeroed(*client_worker, 64);
    stall(server_worker);
    client.write(patterned(*client_worker, 64, 1), loan.region.slice(64, 64)).detach();
    const Operation<std::uint64_t> add = client.fetch_add(loan.region, 1);
    client.read(local, loan.region).cancel();
    Operation<void> flush = client.flush();
    let_run();
    EXPECT_FALSE(flush.ready());

    resume();
    get(std::move(flush));
    EXPECT_TRUE(add.ready());
    EXPECT_FALSE(local.busy());
    EXPECT_TRUE(has_pattern(remote.slice(64, 64), 64, 1));
    EXPECT_EQ(client_worker->stats().operations_abandoned, 0U);
}

BELAY_SUITE(D2);

TEST_P(D2, AMessageAfterAWriteFindsItsBytesInPlace) {
    connect();
    const Buffer remote = zeroed(*server_worker, variant.large());
    const Loan loan = share(remote);
    for (const std::size_t size : {std::size_t{8}, 100 * kib, variant.large()}) {
        const Buffer source = patterned(*client_worker, size, size);
        get(client.write(source, loan.region));
        const Operation<void> send = client.send("written");
        stall(client_worker);
        get(server.receive());
        EXPECT_TRUE(same(remote.slice(0, size), source));
        resume();
        let_run(1ms);
    }
}

TEST_P(D2, ANotificationArrivesAfterAllOfItsWrite) {
    connect();
    const Buffer remote = zeroed(*server_worker, variant.large());
    Loan loan = share(remote);
    for (const std::size_t size : {std::size_t{0}, std::size_t{8}, 100 * kib, variant.large()}) {
        const Buffer source = patterned(*client_worker, size, size);
        const auto value = static_cast<std::uint32_t>(size == 8 ? 0xffffffff : size);
        Operation<void> write = client.write(source, loan.region, {.notify = value});
        EXPECT_EQ(get(loan.lease.notification()), value);
        EXPECT_TRUE(same(remote.slice(0, size), source));
        get(std::move(write));
    }
}

TEST_P(D2, ANotificationGoesOnlyToItsOwnLease) {
    connect();
    Loan first = share(zeroed(*server_worker, 8));
    Loan second = share(zeroed(*server_worker, 8));
    const RemoteRegion kept = get(client.request_region(8));
    const Buffer source = zeroed(*client_worker, 8);
    get(client.write(source, first.region));
    get(client.write(source, kept, {.notify = 3}));
    get(client.write(source, second.region, {.notify = 2}));
    get(client.write(source, first.region, {.notify = 1}));
    EXPECT_EQ(get(first.lease.notification()), 1U);
    EXPECT_EQ(get(second.lease.notification()), 2U);
    EXPECT_EQ(get(server.notification()), 3U);
}

TEST_P(D2, AbandonedWorkNeverLandsOnTopOfALaterWrite) {
    connect();
    const std::size_t size = variant.large();
    const Buffer remote = zeroed(*server_worker, size);
    // The later write may come by another lease, and by another path.
    const Loan same_path = share(remote);
    const Loan other_path = share(remote, {.path = Path::checked});
    const Buffer stale = patterned(*client_worker, size, 1);
    const Buffer fresh = patterned(*client_worker, 64, 2);
    for (const Loan* earlier : {&same_path, &other_path}) {
        for (const bool detach : {false, true}) {
            Operation<void> abandoned = client.write(stale, earlier->region);
            if (detach) std::exchange(abandoned, {}).detach();
            abandoned = {};
            get(client.write(fresh, same_path.region.slice(size - 64, 64)));
            get(client.flush());
            EXPECT_TRUE(same(remote.slice(size - 64, 64), fresh)) << "detached: " << detach;
        }
    }
}

BELAY_SUITE(D4);

TEST_P(D4, BadBoundsAreReportedBeforeAnythingMoves) {
    connect();
    const Buffer remote = zeroed(*server_worker, 100);
    Loan loan = share(remote, for_atomics);
    const Buffer local = patterned(*client_worker, 101, 1);
    const Expected refusal(Errc::out_of_bounds, Effect::none);
    EXPECT_TRUE(fails(client.write(local, loan.region, {.notify = 1}), refusal));
    EXPECT_TRUE(fails(client.read(local, loan.region), refusal));
    EXPECT_TRUE(fails(client.write(local.slice(0, 11), loan.region.slice(0, 10)), refusal));
    EXPECT_TRUE(fails(client.fetch_add(loan.region.slice(0, 7), 1), refusal));
    for (const Segment bad : {Segment{100, 0, 2}, {0, 99, 2}, {huge, 0, 2}, {0, huge, 2}, {2, 2, huge}}) {
        const std::array segments = {Segment{0, 0, 10}, bad};
        EXPECT_TRUE(fails(client.write_segments(local, loan.region, segments), refusal));
        EXPECT_TRUE(fails(client.read_segments(local, loan.region, segments), refusal));
    }
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(filled_with(remote, 0));
    EXPECT_TRUE(has_pattern(local, 101, 1));
    EXPECT_FALSE(loan.lease.notification().ready());
}

TEST_P(D4, SlicesAndPagesMustLieWithinTheirMemory) {
    connect();
    const Buffer memory = zeroed(*server_worker, 100);
    const Loan loan = share(memory);
    EXPECT_EQ(loan.region.slice(100, 0).size(), 0U);
    for (const Range bad : {Range{0, 101}, {101, 0}, {huge, 2}, {2, huge}}) {
        EXPECT_TRUE(throws([&] { loan.region.slice(bad.offset, bad.size); }, Errc::out_of_bounds));
        EXPECT_TRUE(fails(server.lend_pages(memory, std::array{Range{0, 10}, bad}), Errc::out_of_bounds));
    }
    EXPECT_EQ(server_worker->stats().leases, 1U);
}

TEST_P(D4, DeniedAccessIsReportedBeforeAnythingMoves) {
    connect();
    const Buffer remote = patterned(*server_worker, 64, 1);
    const Loan readable = share(remote, {.access = Access::read});
    const Loan writable = share(remote, {.access = Access::write});
    const Buffer local = zeroed(*client_worker, 64);
    const std::array segments = {Segment{0, 0, 64}};
    const Expected refusal(Errc::access_denied, Effect::none);
    EXPECT_TRUE(fails(client.write_segments(local, readable.region, segments), refusal));
    EXPECT_TRUE(fails(client.read_segments(local, writable.region, segments), refusal));
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(has_pattern(remote, 64, 1));
    EXPECT_TRUE(filled_with(local, 0));
}

TEST_P(D4, AnAtomicMustBeAlignedInTheOwnersMemory) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    const Buffer whole = zeroed(*server_worker, 64);
    const Loan loan = share(whole.slice(4, 60), for_atomics);
    const Expected refusal(Errc::misaligned, Effect::none);
    EXPECT_TRUE(fails(client.fetch_add(loan.region, 1), refusal));
    EXPECT_TRUE(fails(client.compare_exchange(loan.region.slice(5, 8), 0, 1), refusal));
    EXPECT_TRUE(filled_with(whole, 0));
    get(client.fetch_add(loan.region.slice(4, 8), 1));
    EXPECT_EQ(whole.load<std::uint64_t>(8), 1U);
}

TEST_P(D4, AnAtomicMustNotStraddleTwoPages) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    const Buffer whole = zeroed(*server_worker, 64);
    const Lease lease = get(server.lend_pages(whole, std::array{Range{0, 4}, Range{32, 12}}, for_atomics));
    const RemoteRegion region = get(client.open(lease.token()));
    EXPECT_TRUE(fails(client.fetch_add(region, huge), {Errc::misaligned, Effect::none}));
    EXPECT_TRUE(filled_with(whole, 0));
    get(client.fetch_add(region.slice(4, 8), 1));
    EXPECT_EQ(whole.load<std::uint64_t>(32), 1U);
}

BELAY_SUITE(D6);

TEST_P(D6, AtomicsGiveThePreviousValue) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    for (const Buffer& word : {zeroed(*server_worker, 8), adopted(8)}) {
        const Loan loan = share(word, for_atomics);
        EXPECT_EQ(get(client.fetch_add(loan.region, 0x0102030405060708)), 0U);
        EXPECT_EQ(word.load<std::uint64_t>(), 0x0102030405060708U);
        EXPECT_EQ(get(client.compare_exchange(loan.region, 1, 2)), 0x0102030405060708U);
        EXPECT_EQ(get(client.compare_exchange(loan.region, 0x0102030405060708, 5)), 0x0102030405060708U);
        EXPECT_EQ(get(client.fetch_add(loan.region, huge)), 5U);
        EXPECT_EQ(word.load<std::uint64_t>(), 4U);
    }
}

Task<> count_up(Listener door, std::uint64_t each) {
    Connection connection = co_await door.accept();
    const RemoteRegion word = co_await connection.receive_region();
    for (std::uint64_t i = 0; i < each; ++i) co_await connection.fetch_add(word, 1);
    for (std::uint64_t done = 0, guess = 0, tries = 0; done < each && tries < 100 * each; ++tries) {
        const std::uint64_t found = co_await connection.compare_exchange(word, guess, guess + 1);
        done += found == guess ? 1 : 0;
        guess = found == guess ? guess + 1 : found;
    }
}

TEST_P(D6, AtomicsAreAtomicAcrossConnections) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    const std::uint64_t each = variant.name == "shm" ? 20'000 : 200;
    const auto counter = [each](Worker& /*worker*/, Listener door) {
        return count_up(std::move(door), each);
    };
    std::array<std::string, 2> addresses;
    const auto first = listen_in_peer(addresses[0], counter);
    const auto second = listen_in_peer(addresses[1], counter);
    start();
    const Buffer word = zeroed(*client_worker, 8);
    const std::array connections{get(client_worker->connect(addresses[0])),
                                 get(client_worker->connect(addresses[1]))};
    for (Connection connection : connections) get(connection.offer(word, for_atomics));
    EXPECT_EQ(exit_status(*first), 0);
    EXPECT_EQ(exit_status(*second), 0);
    get(client_worker->settled(word));
    EXPECT_EQ(word.load<std::uint64_t>(), 4 * each);
}

TEST_P(D6, ADevicesAtomicsAreNeverMixedWithTheProcessors) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    Link other = link();
    const Buffer word = zeroed(*server_worker, 8);
    const Result<Lease> insisted =
        finish(server.lend(zeroed(*server_worker, 8), {.access = Access::all, .path = Path::native}));
    if (variant.in_module() && failed(insisted, {Errc::unsupported, "no atomics"}))
        GTEST_SKIP() << "this library or device has only checked atomics";
    for (const bool checked_first : {false, true}) {
        Loan loan = share(word, checked_first ? checked_lease : for_atomics);
        const LeaseOptions native{.access = Access::all,
                                  .path = variant.native() ? Path::native : Path::automatic};
        Result<Lease> second = finish(other.server.lend(word, checked_first ? native : checked_lease));
        if (variant.on_device()) {
            EXPECT_TRUE(failed(second, {Errc::unsupported, "Path::checked"}));
        } else {
            const std::uint64_t before = get(client.fetch_add(loan.region, 1));
            EXPECT_EQ(get(other.client.fetch_add(get(other.client.open(second->token())), 1)), before + 1);
            get(second->revoke());
        }
        get(loan.lease.revoke());
    }
}

}  // namespace
}  // namespace belay::test
