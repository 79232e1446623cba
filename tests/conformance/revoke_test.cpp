// Rules L3 to L5, and L8: the fence.

#include "support/captured_log.hpp"
#include "support/fixture.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

namespace belay::test {
namespace {

BELAY_SUITE(L8);

TEST_P(L8, ARevokeMeansTheSameWhicheverFenceIsInForce) {
    server_options.revoke_grace = 20ms;
    connect();
    const Buffer pool = zeroed(*server_worker, 8 * kib), memory = pool.slice(0, 4 * kib);
    const Loan neighbour = share(pool.slice(4 * kib, 4 * kib));
    Loan loan = share(memory);
    const bool needs_registration = testing_gpu_memory() && server.info().fence == Fence::window;
    EXPECT_EQ(loan.lease.fence(), needs_registration ? Fence::registration : server.info().fence);
    EXPECT_EQ(loan.lease.fence() == Fence::owner, !variant.native());
    EXPECT_EQ(loan.lease.fence() == Fence::shared_key, variant.shared_keys);

    stall(client_worker);
    get(loan.lease.revoke());
    Operation<void> late = client.write(patterned(*client_worker, 4 * kib, 1), loan.region);
    resume();
    EXPECT_FALSE(finish(std::move(late)));
    get(server_worker->not_busy(pool));
    EXPECT_TRUE(filled_with(pool, 0));
    if (variant.fence_disconnects()) {
        EXPECT_EQ(get(server.ended()).code(), Errc::peer_lost);
    }
}

BELAY_SUITE(L3);

TEST_P(L3, ABorrowerThatLetsGoNeverMakesTheMemoryBusy) {
    connect();
    const Buffer memory = adopted(4 * kib);
    Loan loan = share(memory);
    get(client.write(patterned(*client_worker, memory.size(), 1), loan.region));
    const Operation<LeaseEnd> ended = loan.lease.ended();
    loan.region = {};
    until([&] { return ended.ready() || memory.busy(); });
    EXPECT_TRUE(ended.ready());
}

TEST_P(L3, NoByteOfAHalfWayWriteLandsAfterTheFence) {
    connect();
    const std::size_t size = variant.large();
    const Buffer source = patterned(*client_worker, size, 1);
    for (const Buffer& memory : {zeroed(*server_worker, size), adopted(size)}) {
        for (const int steps : {0, 1, 3}) {
            Loan loan = share(memory);
            Operation<void> write = client.write(source, loan.region);
            for (int step = 0; step < steps; ++step) turn();
            get(loan.lease.revoke());
            const bool landed = same(memory, source);
            fill(memory, 0);

            const Result<void> result = finish(std::move(write));
            EXPECT_TRUE(result ? Check(landed) : failed(result, Errc::revoked));
            EXPECT_TRUE(still_connected());
            EXPECT_TRUE(filled_with(memory, 0)) << "after " << steps << " steps";
            get(client_worker->settled(source));
        }
    }
}

TEST_P(L3, ACrossMemoryWriteThatStopsHalfWayHasAnUnknownEffect) {
    BELAY_SKIP_ON_GPU("process_vm_writev is for host memory");
    if (variant.name != "shm") GTEST_SKIP() << "only shm uses process_vm_writev";
    connect();
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::shared_ptr<void> pages(
        mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
        [page](void* start) { munmap(start, 2 * page); });
    auto* const start = static_cast<std::byte*>(pages.get());
    Loan loan = share(Buffer::adopt({start, 2 * page}, pages));
    if (!loan.lease.native()) GTEST_SKIP() << "this system forbids process_vm_writev";

    // The kernel stops at the protected page, and the rest would take the checked path.
    ASSERT_EQ(mprotect(start + page, page, PROT_READ), 0);
    Operation<void> write = client.write(patterned(*client_worker, 2 * page, 1), loan.region);
    EXPECT_TRUE(has_pattern(Bytes(start, page), page, 1));
    get(loan.lease.revoke());
    EXPECT_TRUE(fails(std::move(write), {Errc::revoked, Effect::unknown}));
}

TEST_P(L3, AHalfWayReadNeverSucceedsWithBytesFromAfterTheFence) {
    connect();
    const std::size_t size = variant.large();
    const Buffer local = zeroed(*client_worker, size);
    for (const Buffer& memory : {zeroed(*server_worker, size), adopted(size)}) {
        for (const int steps : {0, 1, 3}) {
            fill(memory, 0x11);
            Loan loan = share(memory);
            Operation<void> read = client.read(local, loan.region);
            for (int step = 0; step < steps; ++step) turn();
            get(loan.lease.revoke());
            fill(memory, 0xee);

            const Result<void> result = finish(std::move(read));
            get(client_worker->settled(local));
            EXPECT_TRUE(result ? filled_with(local, 0x11) : failed(result, Errc::revoked));
            EXPECT_EQ(std::ranges::count(Contents(local).bytes(), std::byte{0xee}), 0)
                << "after " << steps << " steps";
        }
    }
}

TEST_P(L3, RevokeAndEndedOutliveTheirLease) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Loan loan = share(memory);
    Operation<LeaseEnd> ended = loan.lease.ended();
    Lease moved = std::move(loan.lease);
    let_run();
    EXPECT_FALSE(ended.ready()) << "moving it must not end it";

    Operation<void> revoke = moved.revoke();
    Operation<void> again = moved.revoke();
    moved = {};
    get(std::move(revoke));
    EXPECT_FALSE(memory.busy());
    get(std::move(again));
    EXPECT_EQ(get(std::move(ended)), LeaseEnd::revoked);
}

TEST_P(L3, RevokeAndEndedSucceedAfterThePeerIsLost) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Loan loan = share(memory);
    client.abort();
    EXPECT_TRUE(fails(server.receive(), Errc::peer_lost));
    EXPECT_TRUE(finish(loan.lease.revoke()));
    EXPECT_EQ(get(loan.lease.ended()), LeaseEnd::disconnected);
    EXPECT_FALSE(memory.busy());
}

TEST_P(L3, AtomicsStopAtTheFence) {
    BELAY_SKIP_ON_GPU("atomics need host memory");
    connect();
    const Buffer word = zeroed(*server_worker, 8);
    Loan loan = share(word, {.access = Access::all});
    std::vector<Operation<std::uint64_t>> adds(300);
    for (auto& add : adds) add = client.fetch_add(loan.region, 1);
    get(loan.lease.revoke());
    const auto at_the_fence = word.load<std::uint64_t>();

    std::uint64_t succeeded = 0;
    for (auto& add : adds) {
        const Result<std::uint64_t> result = finish(std::move(add));
        EXPECT_TRUE(result || failed(result, Errc::revoked));
        succeeded += result ? 1 : 0;
    }
    EXPECT_EQ(word.load<std::uint64_t>(), at_the_fence);
    EXPECT_LE(succeeded, at_the_fence);
}

BELAY_SUITE(L4);

TEST_P(L4, RevokingSparesTheConnectionAndItsOtherLeases) {
    connect();
    const std::size_t size = 256 * kib;
    const Buffer whole = zeroed(*server_worker, 2 * size);
    Loan doomed = share(whole.slice(0, size));
    const Loan spared = share(whole.slice(size, size));
    Operation<void> late = client.write(patterned(*client_worker, size, 1), doomed.region);
    Operation<void> other = client.write(patterned(*client_worker, size, 2), spared.region);
    get(doomed.lease.revoke());

    get(std::move(other));
    EXPECT_TRUE(has_pattern(whole.slice(size, size), size, 2));
    EXPECT_TRUE(fails(client.write(zeroed(*client_worker, 8), doomed.region), Errc::revoked));
    EXPECT_TRUE(finish(client.write(zeroed(*client_worker, 8), spared.region)));
    EXPECT_TRUE(still_connected());
}

TEST_P(L4, APeerThatWritesBeforeItSeesTheRecallKeepsItsConnection) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Loan loan = share(memory);
    stall(client_worker);
    Operation<void> revoke = loan.lease.revoke();
    let_run();
    const bool fenced = revoke.ready();

    Operation<void> write = client.write(patterned(*client_worker, 64, 1), loan.region);
    resume();
    get(std::move(revoke));
    const Result<void> result = finish(std::move(write));
    if (fenced) {
        EXPECT_TRUE(failed(result, Errc::revoked));
        EXPECT_TRUE(filled_with(memory, 0));
    }
    EXPECT_TRUE(still_connected());
}

TEST_P(L4, APeerThatIgnoresTheRecallIsFencedAfterTheGrace) {
    server_options.revoke_grace = 50ms;
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Loan loan = share(memory);
    stall(client_worker);
    get(loan.lease.revoke());

    Operation<void> late = client.write(patterned(*client_worker, 64, 1), loan.region);
    resume();
    const Result<void> result = finish(std::move(late));
    EXPECT_FALSE(result);
    EXPECT_TRUE(filled_with(memory, 0));
    if (variant.fences_by_recall()) return;
    EXPECT_TRUE(failed(result, Errc::revoked));
    EXPECT_TRUE(still_connected());
}

TEST_P(L4, SendingStraightAfterAForcedFenceIsSafe) {
    server_options.revoke_grace = 1ms;
    connect();
    Loan loan = share(zeroed(*server_worker, 64));
    server_worker->run(loan.lease.revoke());
    Operation<void> send = server.send(zeroed(*server_worker, 64 * kib));
    const Result<void> result = finish(std::move(send));
    EXPECT_TRUE(variant.fence_disconnects() ? failed(result, Errc::peer_lost)
                                            : Check(static_cast<bool>(result)));
}

// In these the child process borrows, and the client is the owner.
class L5 : public Conformance {
protected:
    void lend_to_child(Lease& lease, const Buffer& memory) {
        lease = get(client.lend(memory));
        get(client.send(lease.token().bytes));
    }
    static Task<RemoteRegion> borrow(Connection connection) {
        const Message token = co_await connection.receive();
        co_return co_await connection.open(token.load<Token>());
    }
    static Task<> write_until_refused(Worker& worker, Connection connection) {
        const RemoteRegion region = co_await borrow(connection);
        const Buffer source = patterned(worker, region.size(), 1);
        co_await connection.write(source, region, {.notify = 1});
        const Operation<void> deadline = worker.sleep(patience);
        while (!deadline.ready()) co_await connection.write(source, region);
    }
};
BELAY_ON_EVERY_VARIANT(L5);

TEST_P(L5, MemoryComesBackFromAWriterThatWasKilled) {
    const auto child = connect_to_peer(write_until_refused);
    const Buffer memory = zeroed(*client_worker, mib);
    Lease lease;
    lend_to_child(lease, memory);
    get(lease.notification());
    child->kill();

    get(lease.revoke());
    fill(memory, 0);
    let_run();
    EXPECT_TRUE(filled_with(memory, 0));
}

TEST_P(L5, AStoppedPeerThatIsNotCopyingIsFenced) {
    client_options.revoke_grace = 50ms;
    const auto child = connect_to_peer([](Worker& worker, Connection connection) -> Task<> {
        const RemoteRegion region = co_await borrow(connection);
        co_await connection.send("opened");
        co_await connection.receive();
        const Result<void> late = co_await connection.write(patterned(worker, 64, 1), region).result();
        EXPECT_FALSE(late);
    });
    const Buffer memory = zeroed(*client_worker, 64);
    Lease lease;
    lend_to_child(lease, memory);
    EXPECT_EQ(receive_text(client), "opened");
    child->stop();
    get(client.send("write now"));
    get(lease.revoke());

    child->resume();
    EXPECT_EQ(exit_status(*child), 0);
    EXPECT_TRUE(filled_with(memory, 0));
}

TEST_P(L5, OnTheCheckedPathAWriterStalledHalfWayIsFenced) {
    connect();
    const Buffer memory = zeroed(*server_worker, variant.large());
    Loan loan = share(memory, checked_lease);
    Operation<void> write = client.write(client_worker->copy(pattern(variant.large(), 1)), loan.region);
    client_worker->poll();
    stall(client_worker);
    // What has arrived for a GPU may be waiting in a staging buffer.
    testing_gpu_memory() ? let_run() : until([&] { return memory.bytes().front() != std::byte{0}; });
    get(loan.lease.revoke());
    fill(memory, 0);

    resume();
    EXPECT_TRUE(fails(std::move(write), Errc::revoked));
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(filled_with(memory, 0));
}

TEST_P(L5, OnTheCheckedPathAReaderStalledHalfWayIsFenced) {
    connect();
    const Buffer local = zeroed(*client_worker, variant.large());
    std::weak_ptr<void> owner;
    Loan loan = share(adopted(variant.large(), &owner), checked_lease);
    Operation<void> read = client.read(local, loan.region);
    client_worker->poll();
    stall(client_worker);
    let_run();
    get(loan.lease.revoke());
    until([&] { return owner.expired(); });

    resume();
    EXPECT_TRUE(fails(std::move(read), Errc::revoked));
    EXPECT_TRUE(still_connected());
}

TEST_P(L5, AFlushSucceedsThoughALaterWriteBreaksTheConnection) {
    if (variant.transport != "verbs" || !variant.native() || variant.shared_keys)
        GTEST_SKIP() << "only a stale verbs key does that";
    server_options.revoke_grace = 10ms;
    connect();
    const Buffer source = zeroed(*client_worker, 8);
    const Loan good = share(zeroed(*server_worker, 8));
    Loan fenced = share(zeroed(*server_worker, 8));
    stall(client_worker);
    get(fenced.lease.revoke());

    // The first write goes at once, and the other two share one completion.
    stall(server_worker);
    client.write(source, good.region).detach();
    client.write(source, good.region).detach();
    Operation<void> flush = client.flush();
    EXPECT_TRUE(fails(client.write(source, fenced.region), Errc::revoked));
    get(std::move(flush));
    resume();
}

// Stops the process in the middle of a direct copy, by having the copy run into a protected page.
constexpr std::size_t half = 64 * kib;
std::byte* second_half = nullptr;

void stop_then_unprotect(int /*signal*/) {
    ::raise(SIGSTOP);
    ::mprotect(second_half, half, PROT_READ);
}

Buffer source_that_stops_its_reader() {
    void* mapping = ::mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const std::span bytes(static_cast<std::byte*>(mapping), 2 * half);
    write_pattern(bytes, 1);
    second_half = bytes.data() + half;
    ::mprotect(second_half, half, PROT_NONE);
    std::signal(SIGSEGV, stop_then_unprotect);
    return Buffer::adopt_read_only(bytes, nullptr);
}

TEST_P(L5, APeerStoppedInADirectCopyHoldsTheMemoryUntilItResumesOrDies) {
    BELAY_SKIP_ON_GPU("a borrower never copies into GPU memory");
    if (variant.name != "shm") GTEST_SKIP() << "only native shm has the peer's processor do the copy";
    client_options.revoke_grace = 10ms;
    for (const bool dies : {false, true}) {
        const auto child = connect_to_process([](Worker& worker, Connection& connection) {
            const RemoteRegion region = worker.run(borrow(connection));
            connection.write(source_that_stops_its_reader(), region).detach();
            serve(worker);
        });
        const Buffer memory = zeroed(*client_worker, 2 * half);
        Lease lease;
        lend_to_child(lease, memory);
        until([&] { return child->stopped(); });

        EXPECT_TRUE(fails(lease.revoke().timeout(100ms), Errc::timed_out));
        EXPECT_TRUE(memory.busy());
        EXPECT_GE(client_worker->stats().bytes_held, memory.size());
        if (dies) {
            child->kill();
        } else {
            child->resume();
        }
        get(lease.revoke());
        fill(memory, 0);
        let_run();
        EXPECT_TRUE(filled_with(memory, 0));
    }
}

TEST_P(L5, F3MemoryThatAStoppedPeerIsCopyingIntoIsLeakedWithTheWorker) {
    BELAY_SKIP_ON_GPU("a borrower never copies into GPU memory");
    if (variant.name != "shm") GTEST_SKIP() << "only native shm has the peer's processor do the copy";
    client_options.linger = 10ms;
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        const RemoteRegion region = worker.run(borrow(connection));
        connection.write(source_that_stops_its_reader(), region).detach();
        serve(worker);
    });
    auto owner = std::make_shared<int>();
    const std::weak_ptr<int> owner_alive = owner;
    Lease lease;
    lend_to_child(lease, zeroed(*client_worker, 2 * half).with_owner(std::move(owner)));
    until([&] { return child->stopped(); });

    const CapturedLog log;
    client_worker.reset();
    lease = {};
    client = {};
    EXPECT_FALSE(owner_alive.expired());
    EXPECT_TRUE(log.has_once({"error: leaking a lease of " + std::to_string(2 * half) + " bytes"}));
}

}  // namespace
}  // namespace belay::test
