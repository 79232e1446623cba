// Rule G3: a copy that is queued on a GPU is in flight. Also what happens when one fails.

#include "gpu/rig.hpp"

#include <thread>

namespace belay::test {
namespace {

constexpr std::uint8_t reused = 0xca;

class G3 : public OnGpu {
protected:
    void SetUp() override { BELAY_SKIP_UNLESS_STAND_IN(); }

    /// Returns the operation once it has had a copy queued, which stays so until release_copies().
    template <class Start>
    auto with_copy_queued(Start start) {
        hold_copies();
        const std::size_t before = copies_started();
        auto operation = start();
        until([&] { return copies_started() > before; });
        return operation;
    }
    /// The paths on which the GPU copies. Where a NIC moves the bytes instead, the native one is left out.
    std::vector<LeaseOptions> copying_paths() const {
        if (variant.native() && !variant.rdma) return {{.path = Path::native}, {.path = Path::checked}};
        return {{.path = Path::checked}};
    }
    /// Memory for the client, such that the only copy of an operation is at the lease.
    Buffer partner_for(const LeaseOptions& options) {
        return options.path == Path::native ? patterned(*client_worker, size, 1)
                                            : client_worker->copy(pattern(size, 1));
    }
};
BELAY_ON_EVERY_VARIANT(G3);

TEST_P(G3, ARevokeWaitsForAQueuedCopy) {
    connect();
    for (const LeaseOptions& options : copying_paths()) {
        for (const bool writes : {true, false}) {
            const Buffer memory = cuda::allocate(size), local = partner_for(options);
            Loan loan = share(memory, options);
            Operation<void> transfer = with_copy_queued(
                [&] { return writes ? client.write(local, loan.region) : client.read(local, loan.region); });
            Operation<void> revoke = loan.lease.revoke();
            let_time_pass();
            EXPECT_FALSE(revoke.ready());
            EXPECT_TRUE(memory.busy());
            EXPECT_TRUE(still_connected());

            release_copies();
            get(std::move(revoke));
            fill(memory, reused);
            static_cast<void>(finish(std::move(transfer)));
            get(client.flush());
            EXPECT_TRUE(filled_with(memory, reused));
            EXPECT_FALSE(filled_with(local.slice(0, 1), reused));
        }
    }
}

TEST_P(G3, ALeaseOutlivesItsHandleAndItsConnectionWhileACopyIsQueued) {
    listen();
    for (const LeaseOptions& options : copying_paths()) {
        connect();
        std::weak_ptr<void> owner;
        Loan loan = share(adopted(size, &owner), options);
        const Buffer local = partner_for(options);
        const Operation<void> write = with_copy_queued([&] { return client.write(local, loan.region); });
        loan.lease = {};
        server.abort();
        let_time_pass();
        EXPECT_FALSE(owner.expired());
        release_copies();
        until([&] { return owner.expired(); });
    }
}

TEST_P(G3, CancelledOrAbortedWorkHoldsItsMemoryUntilItsCopyIsOver) {
    listen();
    const Buffer host = server_worker->copy(pattern(size, 1));
    using Start = std::function<Operation<void>(const Buffer&, const RemoteRegion&)>;
    const std::array<Start, 3> starts{
        [&](auto& memory, auto& region) { return client.write(memory, region); },
        [&](auto& memory, auto& region) { return client.read(memory, region); },
        [&](auto& memory, auto& /*region*/) { return client.send(memory); }};
    for (const LeaseOptions& options : copying_paths()) {
        for (std::size_t round = 0; round < 2 * starts.size(); ++round) {
            SCOPED_TRACE(round);
            connect();
            const Loan loan = share(options.path == Path::native ? cuda::allocate(size) : host, options);
            std::weak_ptr<void> owner;
            Buffer memory = adopted(size, &owner);
            Operation<void> work = with_copy_queued([&] { return starts[round / 2](memory, loan.region); });
            if (round % 2 == 1) client.abort();
            work = {};
            let_time_pass();
            EXPECT_TRUE(std::exchange(memory, {}).busy());
            EXPECT_FALSE(owner.expired());
            release_copies();
            until([&] { return owner.expired(); });
        }
    }
}

TEST_P(G3, AWriteThatIsRefusedHalfWayEndsOnlyAfterItsQueuedPart) {
    connect();
    const std::size_t length = 2 * variant.large();
    Loan loan = share(cuda::allocate(length), checked_lease);
    const Buffer source = client_worker->allocate(length);
    Operation<void> write = with_copy_queued([&] { return client.write(source, loan.region); });
    const Operation<void> revoke = loan.lease.revoke();
    EXPECT_TRUE(still_connected());
    let_time_pass();
    EXPECT_FALSE(write.ready()) << "a later native write could pass that part";
    release_copies();
    until_ready(write);
}

TEST_P(G3, NotificationsKeepTheirOrderAndOutlastAnExpiryWhileTheirCopyIsQueued) {
    connect();
    const Buffer source = client_worker->allocate(64), memory = cuda::allocate(64);
    const Duration lifetime = stretched(200ms);
    get(server.offer(memory, {.lifetime = lifetime, .path = Path::checked}));
    get(server.offer(server_worker->allocate(64), checked_lease));
    const RemoteRegion on_gpu = get(client.receive_region()), on_host = get(client.receive_region());
    hold_copies();
    Operation<void> first = client.write(source, on_gpu, {.notify = 1});
    const Operation<void> second = client.write(source, on_host, {.notify = 2});
    let_time_pass(lifetime);
    release_copies();
    // On a slow machine, the lease may have expired before the write arrived.
    if (finish(std::move(first))) {
        EXPECT_EQ(get(server.notification()), 1U);
    }
    EXPECT_EQ(get(server.notification()), 2U);
}

TEST_P(G3, ACancelledReceiveGivesItsMessageBackAtOnceAndItsMemoryLater) {
    connect();
    const Buffer target = cuda::allocate(size);
    get(client.send(pattern(size, 1)));
    Operation<Message> receive = with_copy_queued([&] { return server.receive_into(target); });
    receive = {};
    EXPECT_TRUE(target.busy());
    EXPECT_TRUE(has_pattern(get(server.receive()).buffer(), size, 1));
    release_copies();
    get(server_worker->not_busy(target));
}

TEST_P(G3, AWorkerThatGoesWaitsForItsCopies) {
    server_options.linger = 0s;
    connect();
    std::weak_ptr<void> owner;
    get(client.send(pattern(size, 1)));
    with_copy_queued([&] { return server.receive_into(adopted(size, &owner)); }).detach();
    std::atomic<bool> was_held = false;
    const std::jthread later([&] {
        std::this_thread::sleep_for(30ms);
        was_held = !owner.expired();
        release_copies();
    });
    server_worker.reset();
    EXPECT_TRUE(was_held && owner.expired());
}

TEST_P(G3, AGpuThatFallsFarBehindTheNetworkSlowsTheLoopAndNotTheMemory) {
    if (variant.name != "tcp") GTEST_SKIP() << "one transport shows it, and it takes much memory";
    connect();
    const Buffer source = client_worker->copy(pattern(mib, 1)), target = cuda::allocate(mib);
    const Loan loan = share(target);
    const std::size_t pinned_before = calls_of("cuMemHostAlloc");
    hold_copies();
    const std::jthread later([&] {
        std::this_thread::sleep_for(500ms);
        release_copies();
    });
    std::vector<Operation<void>> writes(200);
    for (Operation<void>& write : writes) write = client.write(source, loan.region);
    get_all(writes);
    EXPECT_LE((calls_of("cuMemHostAlloc") - pinned_before) * 8 * mib, 80 * mib);
    EXPECT_TRUE(has_pattern(target, mib, 1));
}

TEST_P(G3, ACopyThatFailsAtTheLenderSparesTheConnection) {
    connect();
    for (const LeaseOptions& options : copying_paths()) {
        for (const bool writes : {true, false}) {
            const Buffer local = partner_for(options).slice(0, kib), memory = cuda::allocate(size);
            Loan loan = share(memory, options);
            fail_call("cuMemcpyAsync");
            EXPECT_TRUE(fails(
                writes ? client.write(local, loan.region, {.notify = 1}) : client.read(local, loan.region),
                Errc::device_error));
            EXPECT_TRUE(still_connected());
            Operation<std::uint32_t> notification = loan.lease.notification();
            // After a staged copy, the owner could not know what its memory holds.
            get(options.path == Path::native ? loan.lease.revoke() : server_worker->settled(memory));
            EXPECT_TRUE(fails(std::move(notification), Errc::revoked));
        }
    }
}

TEST_P(G3, ACopyThatFailsAtTheInitiatorNamesCudaAndLosesNoMessage) {
    connect();
    const Buffer memory = cuda::allocate(kib);
    const Loan loan = share(server_worker->allocate(kib), checked_lease);
    const Expected failure(Errc::device_error, "CUDA cannot start a copy");
    fail_call("cuMemcpyAsync");
    EXPECT_TRUE(fails(client.write(memory, loan.region), failure));
    fail_call("cuMemcpyAsync");
    EXPECT_TRUE(fails(client.read(memory, loan.region), failure));
    get(server.send("kept"));
    fail_call("cuMemcpyAsync");
    EXPECT_TRUE(fails(client.receive_into(memory), failure));
    EXPECT_EQ(receive_text(client), "kept");

    // A message that has begun can neither be finished nor left out.
    get(client_worker->not_busy(memory));
    fail_call("cuMemcpyAsync");
    EXPECT_TRUE(fails(client.send(memory), failure));
    EXPECT_TRUE(fails(server.receive(), Errc::peer_lost));
}

TEST_P(G3, AFailureInMidBatchStillWaitsForWhatWasQueued) {
    connect();
    const Buffer memory = cuda::allocate(size);
    const Loan loan = share(server_worker->allocate(size), checked_lease);
    const std::array segments{Segment{0, 0, 8}, Segment{64, 8, 8}};
    fail_call("cuMemcpyAsync", 1);
    Operation<void> read =
        with_copy_queued([&] { return client.read_segments(memory, loan.region, segments); });
    EXPECT_TRUE(held_back(read));
    release_copies();
    EXPECT_TRUE(fails(std::move(read), {Errc::device_error, Effect::unknown}));

    fail_call("cuEventRecord");
    write_pattern(memory, 1);
    get(client.read(memory, loan.region));
    EXPECT_TRUE(filled_with(memory, 0)) << "without an event, it waits for the stream";
}

TEST_P(G3, WorkFailsAndLetsGoOnceTheContextIsBroken) {
    const Process child([this] {
        connect();
        const Buffer memory = cuda::allocate(size);
        Loan loan = share(cuda::allocate(size), {.path = Path::checked});
        SlowProducer producer(memory, 7);
        const Buffer ordered = cuda::after_stream(memory, producer.stream());
        Operation<Lease> lending = client.lend(ordered, {.path = Path::checked});
        Operation<void> send = client.send(ordered), write = client.write(ordered, loan.region);
        Operation<Message> receive = client.receive_into(ordered);
        get(server.send("kept"));
        call_driver<void>("stand_in_break_context");

        const Expected failure(Errc::device_error, "the work that was to come first");
        EXPECT_TRUE(fails(std::move(lending), failure));
        EXPECT_TRUE(fails(std::move(send), failure));
        EXPECT_TRUE(fails(std::move(write), failure));
        EXPECT_TRUE(fails(std::move(receive), failure));
        EXPECT_TRUE(fails(client.write(client_worker->allocate(8), loan.region), Errc::device_error));
        get(loan.lease.revoke());
        get(client_worker->settled(memory));
        EXPECT_EQ(receive_text(client), "kept");
    });
    EXPECT_EQ(exit_status(child), 0);
}

TEST_P(G3, ThousandsOfPagesTakeAFewLaunches) {
    if (variant.rdma) GTEST_SKIP() << "a device's frames are too small, and its native path has no launches";
    connect();
    constexpr std::size_t count = 4096, page = 256;
    std::vector<Segment> segments(count);
    for (std::size_t i = 0; i < count; ++i)
        segments[i] = {(i * 7 % count) * page, (i * 11 % count) * page, page};
    const Buffer source = patterned(*client_worker, count * page, 1), copy = cuda::allocate(count * page);
    const Loan loan = share(cuda::allocate(count * page));
    const std::size_t before = copies_started();
    get(client.write_segments(source, loan.region, segments));
    EXPECT_LE(copies_started() - before, 6U);
    get(client.read_segments(copy, loan.region, segments));
    EXPECT_TRUE(same(copy, source));
}

}  // namespace
}  // namespace belay::test
