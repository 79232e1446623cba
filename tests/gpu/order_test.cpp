// Rule G2: work starts after the user's kernels, and the next kernel sees what has arrived.

#include "gpu/rig.hpp"

#include <thread>

namespace belay::test {
namespace {

BELAY_GPU_SUITE(G2);

TEST_P(G2, AWriteWaitsForItsProducerWhileTheLoopGoesOn) {
    connect();
    const Buffer source = cuda::allocate(size), target = cuda::allocate(size);
    const Loan loan = share(target);
    warm_up(source, loan.region);
    SlowProducer producer(source, 7);
    const Buffer ordered = cuda::after_stream(source, producer.stream()).with_owner(std::make_shared<int>());
    Operation<void> write = client.write(ordered.slice(0, size), loan.region);
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(held_back(write));

    producer.let_it_run();
    get(std::move(write));
    EXPECT_TRUE(filled_with(target, 7));
}

TEST_P(G2, AWriteThatWaitsForItsProducerHoldsUpNoMessageToItsWorker) {
    connect();
    const Buffer source = cuda::allocate(size);
    const Loan loan = share(cuda::allocate(size));
    warm_up(source, loan.region);
    SlowProducer producer(source, 7);
    Operation<void> write = client.write(cuda::after_stream(source, producer.stream()), loan.region);
    Operation<void> send = server.send(server_worker->allocate(mib));
    EXPECT_EQ(get(client.receive()).size(), mib);
    get(std::move(send));
    producer.let_it_run();
    get(std::move(write));
}

TEST_P(G2, AReadLandsAfterTheKernelsThatUsedItsMemory) {
    connect();
    const Buffer target = cuda::allocate(size);
    const Loan loan = share(patterned(*server_worker, size, 1));
    warm_up(target, loan.region);
    SlowProducer earlier(target, 7);
    Operation<void> read = client.read(cuda::after_stream(target, earlier.stream()), loan.region);
    EXPECT_TRUE(held_back(read));

    earlier.let_it_run();
    get(std::move(read));
    cu("cuStreamSynchronize", earlier.stream());
    EXPECT_TRUE(has_pattern(target, size, 1));
}

TEST_P(G2, ASendAndAReceiveWaitForTheirsAndKeepTheirOrder) {
    connect();
    const Buffer source = cuda::allocate(size), target = cuda::allocate(size);
    {
        SlowProducer producer(source, 7);
        Operation<void> send = client.send(cuda::after_stream(source, producer.stream()));
        const Operation<void> next = client.send("next");
        EXPECT_TRUE(held_back(send));
        EXPECT_FALSE(server.try_receive());
        producer.let_it_run();
        get(std::move(send));
        until_ready(next);
    }
    SlowProducer earlier(target, 9);
    Operation<Message> receive = server.receive_into(cuda::after_stream(target, earlier.stream()));
    let_time_pass();
    EXPECT_FALSE(receive.ready());
    earlier.let_it_run();
    get(std::move(receive));
    EXPECT_TRUE(filled_with(target, 7));
    EXPECT_EQ(receive_text(server), "next");
}

TEST_P(G2, ThePeerGetsALeaseOrAnOfferOnlyOnceItIsFilled) {
    connect();
    const Buffer memory = cuda::allocate(size), copy = cuda::allocate(size);
    SlowProducer producer(memory, 7);
    const Buffer ordered = cuda::after_stream(memory, producer.stream());
    Operation<Lease> lending = server.lend(ordered);
    Operation<void> offer = server.offer(ordered);
    EXPECT_TRUE(still_connected());
    let_time_pass();
    EXPECT_FALSE(lending.ready() || offer.ready());

    producer.let_it_run();
    get(client.read(copy, get(client.receive_region())));
    EXPECT_TRUE(filled_with(copy, 7));
    const Lease lease = get(std::move(lending));
    EXPECT_EQ(get(client.open(lease.token())).size(), size);
}

TEST_P(G2, AnEventCountsAsItWasWhenItWasNamed) {
    connect();
    const Buffer source = cuda::allocate(size);
    SlowProducer producer(source, 7);
    CUevent_st* event = nullptr;
    cu("cuEventCreate", &event, 0U);
    cu("cuEventRecord", event, producer.stream());
    const Buffer ordered = cuda::after_event(source, event);
    cu("cuEventRecord", event, nullptr);
    cu("cuEventDestroy_v2", event);
    Operation<void> send = client.send(ordered);
    EXPECT_TRUE(held_back(send));

    producer.let_it_run();
    EXPECT_TRUE(filled_with(get(server.receive()).buffer(), 7));
}

TEST_P(G2, WorkThatIsCancelledMeanwhileNeverStartsAndHoldsNothing) {
    connect();
    const Buffer memory = cuda::allocate(size);
    const Loan loan = share(cuda::allocate(size));
    get(server.send("kept"));
    const SlowProducer producer(memory, 7);
    const Buffer ordered = cuda::after_stream(memory, producer.stream());
    const auto never_starts = [&](auto operation) {
        let_time_pass(2ms);
        operation.cancel();
        get(client_worker->settled(memory));
        return has_failed(std::move(operation), {Errc::cancelled, Effect::none});
    };
    EXPECT_TRUE(never_starts(client.write(ordered, loan.region)));
    EXPECT_TRUE(never_starts(client.read(ordered, loan.region)));
    EXPECT_TRUE(never_starts(client.send(ordered)));
    EXPECT_TRUE(never_starts(client.lend(ordered)));
    EXPECT_TRUE(never_starts(client.offer(ordered)));
    EXPECT_TRUE(never_starts(client.receive_into(ordered)));
    EXPECT_EQ(receive_text(client), "kept");
}

TEST_P(G2, AWorkerThatSleepsWakesForItsProducer) {
    client_options.polling = Polling::blocking;
    connect();
    const Buffer source = cuda::allocate(64);
    SlowProducer producer(source, 7);
    Operation<void> send = client.send(cuda::after_stream(source, producer.stream()));
    const std::jthread later([&producer] {
        std::this_thread::sleep_for(20ms);
        producer.let_it_run();
    });
    client_worker->run(std::move(send).timeout(patience));
    EXPECT_TRUE(filled_with(get(server.receive()).buffer(), 7));
}

TEST_P(G2, AStreamOfAnotherGpuIsRefused) {
    if (cuda::devices().size() < 2) GTEST_SKIP() << "it needs two GPUs";
    const Buffer memory = cuda::allocate(8);
    const SlowProducer other(cuda::allocate(8, 1), 1);
    EXPECT_TRUE(throws([&] { cuda::after_stream(memory, other.stream()); },
                       {Errc::invalid_argument, "not of the GPU"}));
}

TEST_P(G2, NoSuccessOrNotificationComesBeforeTheGpuHasTheBytes) {
    BELAY_SKIP_UNLESS_STAND_IN();
    if (variant.on_device()) GTEST_SKIP() << "no copy is queued on a GPU";
    connect();
    const Buffer source = client_worker->copy(pattern(size, 1)), target = cuda::allocate(size);
    Loan loan = share(target);
    hold_copies();
    Operation<void> write = client.write(source, loan.region, {.notify = 5});
    Operation<std::uint32_t> notification = loan.lease.notification();
    let_time_pass();
    EXPECT_FALSE(write.ready() || notification.ready());

    release_copies();
    EXPECT_EQ(get(std::move(notification)), 5U);
    EXPECT_TRUE(has_pattern(target, size, 1));
    get(std::move(write));
}

TEST_P(G2, ANicsWritesAreFlushedOnlyOnAGpuThatNeedsIt) {
    BELAY_SKIP_UNLESS_STAND_IN();
    connect();
    for (const int gpu : {0, 1}) {
        SCOPED_TRACE(gpu);
        auto has_flushed = [last = calls_of("cuFlushGPUDirectRDMAWrites")]() mutable {
            const std::size_t now = calls_of("cuFlushGPUDirectRDMAWrites");
            return std::exchange(last, now) != now;
        };
        const bool expected = gpu == 1 && variant.on_device();
        const Buffer memory = cuda::allocate(size, gpu), host = client_worker->copy(pattern(size, 1));
        Loan loan = share(memory);
        get(client.write(host, loan.region));
        EXPECT_EQ(has_flushed(), expected) << "a write that has succeeded";

        Operation<void> write = client.write(host, loan.region, {.notify = 1});
        get(loan.lease.notification());
        EXPECT_EQ(has_flushed(), expected) << "a notification";
        get(std::move(write));

        has_flushed();
        get(loan.lease.revoke());
        EXPECT_EQ(has_flushed(), expected) << "a fence, or an abandoned write could land after it";

        const Loan of_host = share(server_worker->allocate(size));
        get(client.read(memory, of_host.region));
        EXPECT_EQ(has_flushed(), expected) << "a read that has succeeded";
    }
}

}  // namespace
}  // namespace belay::test
