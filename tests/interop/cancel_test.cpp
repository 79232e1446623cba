#include "interop/raw.hpp"
#include "interop/spy.hpp"

namespace belay::test {
namespace {

using RawCancel = Raw;

TEST_F(RawCancel, CancelledReceiveKeepsItsBufferBusyAndLosesNoMessage) {
    join();
    const Buffer first = server_worker->allocate(8);
    far.post_receive(first);
    far.post_receive(server_worker->allocate(8));
    EXPECT_TRUE(fails(far.receive().timeout(1ms), Errc::timed_out));
    EXPECT_TRUE(first.busy());
    EXPECT_TRUE(throws([&] { far.post_receive(first); }, Errc::buffer_busy));

    Operation<verbs::Received> never_awaited = far.receive();
    for (const char* text : {"one", "two"}) get(near.send(client_worker->copy(text)));
    until_ready(never_awaited);
    never_awaited = {};
    EXPECT_EQ(text_in(get(far.receive()).message()), "one");
    EXPECT_EQ(text_in(get(far.receive()).message()), "two");
    EXPECT_FALSE(first.busy());
}

// In these, a send for which no receive is posted holds up all that follows it.

TEST_F(RawCancel, WorkThatTheDeviceHasKeepsItsMemoryUntilItIsOver) {
    join();
    const verbs::Exposure exposure = far.expose(patterned(*server_worker, 4 * kib, 1));
    const Buffer source = patterned(*client_worker, 4 * kib, 2);
    std::weak_ptr<void> owner;
    Buffer target = adopted(4 * kib, &owner);
    Operation<void> send = near.send(source), read = near.read(target, exposure.remote());
    send.cancel();
    read.cancel();
    EXPECT_TRUE(has_failed(std::move(send), {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(throws([&] { source.mutable_bytes(); }, Errc::buffer_busy));
    EXPECT_TRUE(has_pattern(source.bytes(), 4 * kib, 2));
    EXPECT_TRUE(has_failed(near.send(target), Errc::buffer_busy));
    target = {};
    let_run();
    EXPECT_FALSE(owner.expired());

    EXPECT_TRUE(has_pattern(next_at(far, 4 * kib).message(), 4 * kib, 2));
    until([&] { return owner.expired(); });
    EXPECT_FALSE(source.busy());
}

TEST_F(RawCancel, WorkThatIsStillQueuedNeverHappensAndFreesItsMemory) {
    client_options.verbs.send_queue_depth = 16;
    join();
    for (std::uint32_t i = 0; i < 16; ++i) near.send(client_worker->copy("kept"), i).detach();
    const Buffer source = client_worker->copy("dropped");
    Operation<void> queued = near.send(source), last = near.send(client_worker->copy("kept"), 16);
    queued.cancel();
    EXPECT_TRUE(has_failed(std::move(queued), {Errc::cancelled, Effect::none}));
    EXPECT_FALSE(source.busy());
    for (std::uint32_t i = 0; i <= 16; ++i) EXPECT_EQ(next_at(far).immediate, i);
    get(std::move(last));
}

TEST_F(RawCancel, CloseWaitsForDetachedWorkAndTheEndDoesNotOvertakeIt) {
    join();
    near.send(client_worker->copy("last words")).detach();
    Operation<void> closing = near.close();
    EXPECT_TRUE(has_failed(near.send(client_worker->copy("late")), Errc::closed));
    let_run();
    EXPECT_FALSE(closing.ready());

    stall(server_worker);
    far.post_receive(server_worker->allocate(64));
    get(std::move(closing));
    resume();
    EXPECT_EQ(text_in(get(far.receive()).message()), "last words");
    EXPECT_TRUE(fails(far.receive(), Errc::closed));
}

TEST_F(RawCancel, DroppingTheLastHandleGivesUpOnStuckWorkAfterTheLinger) {
    client_options.linger = 20ms;
    join();
    Operation<void> send = near.send(client_worker->copy("stuck"));
    near = {};
    EXPECT_TRUE(fails(std::move(send), {Errc::closed, Effect::unknown}));
    EXPECT_TRUE(fails(far.receive(), Errc::closed));
}

TEST_F(RawCancel, DestroyingTheWorkerLetsDetachedWorkFinish) {
    client_options.linger = patience;
    client_options.verbs.send_queue_depth = 16;
    join();
    constexpr std::uint32_t count = 32;
    for (std::uint32_t i = 0; i < count; ++i) far.post_receive(server_worker->allocate(8));
    for (std::uint32_t i = 0; i < count; ++i) near.send(client_worker->copy("word"), i).detach();
    client_worker.reset();
    for (std::uint32_t i = 0; i < count; ++i) EXPECT_EQ(get(far.receive()).immediate, i);
}

TEST_F(RawCancel, DestroyingTheWorkerFreesAllMemoryAndLeavesHandlesSafe) {
    client_options.linger = 20ms;
    join();
    std::array<std::weak_ptr<void>, 3> owners;
    verbs::Listener second = verbs::listen(*client_worker, host_port(test_host(), 0));
    Operation<verbs::Connection> request = second.next_request();
    near.post_receive(adopted(kib, &owners[0]));
    const verbs::Exposure exposure = near.expose(adopted(kib, &owners[1]));
    Operation<void> send = near.send(adopted(kib, &owners[2]));
    Operation<verbs::Received> receive = near.receive();

    client_worker.reset();
    for (const std::weak_ptr<void>& owner : owners) EXPECT_TRUE(owner.expired());
    EXPECT_FALSE(exposure);
    EXPECT_TRUE(has_failed(std::move(send), {Errc::closed, Effect::unknown}));
    EXPECT_TRUE(has_failed(std::move(receive), Errc::closed));
    EXPECT_TRUE(has_failed(std::move(request), Errc::closed));
    EXPECT_TRUE(has_failed(near.send(adopted(8)), Errc::closed));
    EXPECT_EQ(near.state().device, device.name);
    EXPECT_TRUE(fails(far.receive(), Errc::closed));
}

TEST_F(RawCancel, PostedMemoryStaysHeldIfTheDeviceKeepsTheQueuePair) {
    client_options.verbs.send_queue_depth = 16;
    join_by_hand();
    std::weak_ptr<void> receiving, sending, queued;
    near.post_receive(adopted(kib, &receiving));
    Buffer source = adopted(kib, &sending);
    Operation<void> send = near.send(source);
    for (int i = 1; i < 16; ++i) near.send(client_worker->copy("filler")).detach();
    Operation<void> unposted = near.send(adopted(kib, &queued));

    spy.halt_error = spy.destroy_error = EBUSY;
    near.abort();
    spy.halt_error = spy.destroy_error = 0;
    EXPECT_TRUE(has_failed(std::move(send), {Errc::closed, Effect::unknown}));
    EXPECT_TRUE(has_failed(std::move(unposted), {Errc::closed, Effect::none}));
    EXPECT_TRUE(has_failed(near.receive(), Errc::closed));
    EXPECT_TRUE(source.busy());
    EXPECT_TRUE(queued.expired());

    // The queue pair is still at work: its send arrives.
    EXPECT_EQ(next_at(far, kib).size, kib);
    source = {};
    near = {};
    client_worker.reset();
    EXPECT_FALSE(receiving.expired());
    EXPECT_FALSE(sending.expired());
}

TEST_F(RawCancel, TheTransportHoldsMemoryUntilTheDeviceGivesUpTheQueuePair) {
    connect();
    const Loan loan = share(server_worker->allocate(kib));
    const Buffer source = client_worker->allocate(kib);
    Operation<void> write = client.write(source, loan.region);

    stall(server_worker);
    spy.halt_error = spy.destroy_error = EBUSY;
    client.abort();
    let_run();
    EXPECT_FALSE(write.ready());
    write.cancel();
    EXPECT_TRUE(source.busy());

    spy = {};
    resume();
    get(client_worker->settled(source));
    EXPECT_FALSE(source.busy());
}

TEST_F(RawCancel, DestroyingTheQueuePairIsAFenceEvenIfHaltingItFailed) {
    join_by_hand();
    std::array<std::weak_ptr<void>, 3> owners;
    near.post_receive(adopted(kib, &owners[0]));
    const verbs::Exposure exposure = near.expose(adopted(kib, &owners[1]));
    near.send(adopted(kib, &owners[2])).detach();

    spy.halt_error = EBUSY;
    near.abort();
    spy.halt_error = 0;
    for (const std::weak_ptr<void>& owner : owners) EXPECT_TRUE(owner.expired());
}

TEST(WithoutDevice, TheLastCallbacksOfAWorkerMakeNoRawConnection) {
    Check refused = testing::AssertionFailure() << "the callback did not run";
    {
        Worker worker;
        worker.sleep(patience).then([&](const Result<void>&) {
            refused = throws([&] { verbs::open(worker); }, {Errc::closed, "being destroyed"});
        });
    }
    EXPECT_TRUE(refused);
}

TEST(WithoutDevice, AHandleThatOutlivesItsWorkerDoesNotKeepTheEventCallback) {
    const auto captured = std::make_shared<int>();
    Operation<void> survivor;
    {
        Worker worker({.verbs = {.on_event = [captured](const verbs::Event&) {}}});
        survivor = worker.sleep(patience);
    }
    EXPECT_EQ(captured.use_count(), 1);
}

TEST_F(RawCancel, AForkedChildCannotUseOrHarmItsParentsHandles) {
    join();
    verbs::Exposure exposure = far.expose(patterned(*server_worker, kib, 1));
    const Process child([&] {
        EXPECT_TRUE(has_failed(near.receive(), {Errc::invalid_argument, "parent"}));
        near.abort();
        exposure = {};
        near = far = {};
        door = {};
        client_worker.reset();
        server_worker.reset();
    });
    EXPECT_EQ(exit_status(child), 0);

    const Buffer copy = client_worker->allocate(kib);
    get(near.read(copy, exposure.remote()));
    EXPECT_TRUE(has_pattern(copy.bytes(), kib, 1));
    join();
}

}  // namespace
}  // namespace belay::test
