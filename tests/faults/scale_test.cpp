// Many connections at once, and many in a row.

#include "faults/footprint.hpp"
#include "faults/peer.hpp"

#include <sys/resource.h>
#include <unistd.h>

namespace belay::test {
namespace {

class Scale : public Faults {
protected:
    // Shallow queues, so that a device pins about 170 KiB for each end of a connection.
    Scale() { client_options.verbs.receive_queue_depth = server_options.verbs.receive_queue_depth = 4; }
};
BELAY_ON_EVERY_VARIANT(Scale);

bool raise_soft_limit(int resource, rlim_t needed) {
    rlimit limit{};
    ::getrlimit(resource, &limit);
    limit.rlim_cur = std::max(limit.rlim_cur, needed);
    return ::setrlimit(resource, &limit) == 0;
}

constexpr std::size_t bytes_each = 2 * kib;

// Has the peer fill a lease with the pattern that it asked for, and checks it.
Task<> serve_one_of_many(Worker& worker, Connection connection) {
    const Message request = co_await connection.receive();
    const Buffer memory = worker.allocate(bytes_each);
    co_await connection.offer(memory);
    const Buffer filled = co_await connection.receive_buffer();
    EXPECT_TRUE(has_pattern(filled.bytes(), bytes_each, request.tag()));
    co_await connection.send(filled);
    static_cast<void>(co_await connection.receive().result());
}

Task<> use_one_of_many(Worker& worker, Connection connection, std::uint64_t number) {
    co_await connection.send("", Tag{number});
    const RemoteRegion region = co_await connection.receive_region();
    co_await connection.write(patterned(worker, bytes_each, number), region);
    co_await connection.hand_back(region);
    const Message echo = co_await connection.receive();
    EXPECT_TRUE(has_pattern(echo.bytes(), bytes_each, number));
}

Task<> accept_many(Worker& worker, Listener& listener, TaskGroup& served, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
        Connection connection = co_await listener.accept();
        served.spawn(serve_one_of_many(worker, std::move(connection)));
    }
}

TEST_P(Scale, OneWorkerServesAThousandConnections) {
    const std::size_t count = setting("BELAY_TEST_CONNECTIONS", variant.on_library() ? 100 : 1000);
    // Both ends are in this process, and each has two descriptors on shm, and up to a dozen on a library.
    const std::size_t descriptors = (variant.on_library() ? 24 : 4) * count + 200,
                      pinned = 2 * count * 200 * kib + 16 * mib;
    if (!raise_soft_limit(RLIMIT_NOFILE, descriptors)) {
        GTEST_SKIP() << "the hard limit on descriptors is below " << descriptors;
    }
    if (variant.rdma && !raise_soft_limit(RLIMIT_MEMLOCK, pinned) && ::geteuid() != 0) {
        GTEST_SKIP() << "the hard limit on locked memory is below " << pinned << " bytes";
    }
    listen();
    TaskGroup served(*server_worker), users(*client_worker);
    Operation<void> accepting = server_worker->spawn(accept_many(*server_worker, listener, served, count));
    std::vector<Connection> connections;
    while (connections.size() < count) {
        std::vector<Operation<Connection>> burst(std::min<std::size_t>(50, count - connections.size()));
        for (auto& connect : burst) connect = client_worker->connect(listener.address());
        for (auto& connect : burst) connections.push_back(get(std::move(connect)));
    }
    get(std::move(accepting));

    for (std::size_t i = 0; i < count; ++i) users.spawn(use_one_of_many(*client_worker, connections[i], i));
    while (const std::size_t running = users.size()) until([&] { return users.size() < running; });
    get(users.join());
    EXPECT_EQ(client_worker->stats().connections, count);
    EXPECT_EQ(server_worker->stats().connections, count);
    EXPECT_EQ(server_worker->stats().totals.bytes_sent, count * bytes_each);

    connections.clear();
    while (const std::size_t running = served.size()) until([&] { return served.size() < running; });
    get(served.join());
}

TEST_P(Scale, TenThousandAbortedConnectionsLeaveNothingBehind) {
    BELAY_SKIP_UNLESS_OWNER_SURVIVES();
    set_both(&Options::pool_idle_time, Duration::max() / 4);
    listen();
    const Buffer lent = server_worker->allocate(kib), source = client_worker->allocate(kib);
    // Either end aborts: with nothing done, or with a lease, a write and an unread message.
    const auto cycle = [&](std::size_t number) {
        Link ends = link();
        Lease lease;
        if (number % 4 >= 2) {
            lease = get(ends.server.lend(lent));
            ends.client.write(source, get(ends.client.open(lease.token()))).detach();
            ends.client.send(source).detach();
        }
        Connection& survivor = number % 2 == 0 ? ends.server : ends.client;
        (number % 2 == 0 ? ends.client : ends.server).abort();
        ASSERT_TRUE(fails(survivor.receive_region(), Errc::peer_lost)) << "in cycle " << number;
        until([&] { return !lent.busy() && !source.busy(); });
    };
    const auto footprint_after = [&](std::size_t count) {
        for (std::size_t number = 0; number < count && !HasFailure(); ++number) cycle(number);
        let_run();
        return Footprint::now();
    };
    // The first few load modules and fill caches.
    const Footprint baseline = footprint_after(12);
    const std::size_t cycles = setting("BELAY_TEST_CYCLES", variant.on_library() ? 200 : 10'000);
    const Footprint end = footprint_after(cycles);

    EXPECT_EQ(end.descriptors, baseline.descriptors);
    EXPECT_EQ(end.file_mappings, baseline.file_mappings);
    EXPECT_EQ(end.anonymous_bytes, baseline.anonymous_bytes);
    EXPECT_EQ(end.pinned_bytes, baseline.pinned_bytes);
    // The allocator's caches count as live. One smallest block lost in each cycle would be twenty times this.
    // The TCP provider of libfabric 1.17 itself loses three copies of an fi_info in each cycle. They are
    // 1.9 KB in forty blocks, which take 2.4 to 2.5 KB of the heap, depending on its holes.
    const bool library_leaks =
        static_cast<bool>(contains(link().client.info().reason, "libfabric 1.17 over net"));
    EXPECT_LE(end.heap_bytes, baseline.heap_bytes + 16 * kib + (library_leaks ? 2'560 * cycles : 0));
}

}  // namespace
}  // namespace belay::test
