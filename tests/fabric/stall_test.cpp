// What becomes of transfers that the fabric will not let go of.
#include "fabric/rig.hpp"

#include <cstring>
#include <future>
#include <map>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;
using belay::test::filled_with;

// A client whose process is stopped, so that what is posted to it stays posted, and a healthy one.
class Stalls : public OnEachProvider {
protected:
    void SetUp() override {
        if (on_verbs()) GTEST_SKIP() << "a device serves a stopped client";
    }

    void TearDown() override {
        gate.open();
        destroy_service();
    }

    void stall() {
        healthy = connect(adopted(4 * kib));
        // A client takes a while to load libfabric, so each test starts the next one's.
        static std::map<std::string, std::unique_ptr<PlainClient>> spares;
        process = std::exchange(spares[GetParam()], std::make_unique<PlainClient>(options.endpoint));
        if (!process) process = std::make_unique<PlainClient>(options.endpoint);
        stalled = connect(process->memory());
        process->stop();
    }

    // A transfer is posted in the same step as it is started, before anything else is attended to.
    void await_posted(const Fate& fate) {
        await_that([&] { return fate.started == 1; });
    }

    // A round trip gives the fabric thread several turns, and the callback flushes the delivery thread.
    void let_the_service_catch_up() {
        ASSERT_TRUE(round_trip(healthy));
        std::promise<void> delivered;
        std::future<void> future = delivered.get_future();
        write(healthy, Blob(1)).then([delivered = std::move(delivered)](auto) mutable {
            delivered.set_value();
        });
        ASSERT_EQ(future.wait_for(patience), std::future_status::ready);
    }

    // Leaves a read that is longer than any socket buffer part of the way in, with the client stopped.
    Transfer<Blob> stall_in_mid_read() {
        options.piece_size = PlainClient::memory_size;
        stall();
        Transfer<Blob> transfer = read(stalled, Blob(PlainClient::memory_size));
        write(healthy, Hook{[this] { return gate.pass(), std::span<std::byte>(); }}).then([](auto) {});
        gate.await_arrival();
        process->resume();
        Rig(GetParam()).connect(process->memory());  // by when the client has begun on the read too
        process->stop();
        gate.open();
        let_the_service_catch_up();
        EXPECT_FALSE(transfer.ready());
        return transfer;
    }

    Gate gate;
    std::unique_ptr<PlainClient> process;
    Remote healthy{}, stalled{};
};
BELAY_ON_EACH_PROVIDER(Stalls);

TEST_P(Stalls, DyingFailsPostedTransfersAndGivesTheirContextsBack) {
    stall();
    std::array transfers{read(stalled, Blob(mib, &fates[0])), write(stalled, Blob(16 * mib, &fates[1]))};
    await_posted(fates[1]);
    process->kill();
    for (Transfer<Blob>& transfer : transfers) {
        const Completion<Blob> done = finish(std::move(transfer));
        EXPECT_TRUE(failed(done.outcome, {Errc::peer_lost, Effect::unknown}));
        EXPECT_TRUE(done.context);
    }
    EXPECT_TRUE(round_trip(healthy));
}

TEST_P(Stalls, AWriteDoesNotResolveBeforeTheClientHasIt) {
    stall();
    Transfer<Blob> transfer = write(stalled, Blob(8));
    let_the_service_catch_up();
    EXPECT_FALSE(transfer.ready());
    process->resume();
    EXPECT_TRUE(succeeds(std::move(transfer)));
}

TEST_P(Stalls, ADroppedTransferKeepsItsContextUntilTheFabricIsDone) {
    stall();
    {
        const Transfer<Blob> dropped = read(stalled, Blob(mib, &fates[0]));
        await_posted(fates[0]);
    }
    let_the_service_catch_up();
    EXPECT_EQ(fates[0].destroyed, 0);
    EXPECT_EQ(service().outstanding(), 1U);

    process->resume();
    await_that([&] { return fates[0].destroyed == 1; });
    EXPECT_EQ(service().outstanding(), 0U);
}

TEST_P(Stalls, NothingStartsBehindAnAbandonedWriteWhichGoesNoFurther) {
    options.piece_size = 4 * kib;
    stall();
    {
        const Transfer<Blob> dropped = write(stalled, Blob(pattern(8 * kib, 1), &fates[0]));
        await_posted(fates[0]);
    }
    Transfer<Blob> later = read(stalled.at(4 * kib), Blob(pattern(4 * kib, 2), &fates[1]));
    let_the_service_catch_up();
    EXPECT_EQ(fates[1].started, 0);
    process->resume();
    EXPECT_TRUE(filled_with(finish(std::move(later)).context->bytes(), 0));
}

TEST_P(Stalls, AddingAClientAgainDoesNotGetPastAnAbandonedWrite) {
    options.peer_timeout = 1s;
    stall();
    {
        const Transfer<Blob> dropped = write(stalled, Blob(8, &fates[0]));
        await_posted(fates[0]);
    }
    service().remove_peer(stalled.id);
    service().add_peer(stalled.id, stalled.memory.address);
    const Completion<Blob> later = finish(write(stalled, Blob(8, &fates[1])));
    EXPECT_TRUE(failed(later.outcome, {Errc::peer_lost, Effect::none}));
    EXPECT_EQ(fates[1].started, 0);

    process->resume();
    await_that([&] { return fates[0].destroyed == 1; });
    EXPECT_TRUE(round_trip(stalled));
}

TEST_P(Stalls, QueuedTransfersEndAtOnceWhenDroppedOrLate) {
    options.max_in_flight_per_client = 1;
    stall();
    const Transfer<Blob> first = write(stalled, Blob(8));
    {
        const Transfer<Blob> dropped = write(stalled, Blob(8, &fates[0]));
        let_the_service_catch_up();
    }
    await_that([&] { return fates[0].destroyed == 1; });

    const Completion<Blob> late = finish(write(stalled, Blob(8, &fates[1]), {.timeout = 10ms}));
    EXPECT_TRUE(failed(late.outcome, {Errc::timed_out, Effect::none}));
    EXPECT_TRUE(late.context);
    EXPECT_EQ(fates[0].started + fates[1].started, 0);
}

TEST_P(Stalls, ADeadlineWithholdsAContextThatIsPosted) {
    options.max_in_flight = 1;
    stall();
    // On a busy machine a short deadline may pass before the transfer is posted.
    for (Duration timeout = 20ms; fates[0].started == 0; timeout *= 2) {
        fates[0].destroyed = 0;
        const Completion<Blob> late = finish(read(stalled, Blob(mib, &fates[0]), {.timeout = timeout}));
        const bool posted = fates[0].started == 1;
        ASSERT_TRUE(failed(late.outcome, {Errc::timed_out, posted ? Effect::unknown : Effect::none}));
        ASSERT_EQ(late.context.has_value(), !posted);
    }
    let_the_service_catch_up();  // which also shows that the one place in flight is free again
    EXPECT_EQ(fates[0].destroyed, 0);
    EXPECT_EQ(service().outstanding(), 1U);

    process->resume();
    await_that([&] { return fates[0].destroyed == 1; });
    EXPECT_TRUE(round_trip(stalled));
}

TEST_P(Stalls, ASilentClientIsLostUntilItAnswers) {
    options.peer_timeout = 1s;
    options.max_in_flight_per_client = 1;
    stall();
    std::array transfers{read(stalled, Blob(kib, &fates[0])), read(stalled, Blob(kib))};
    const Completion<Blob> posted = finish(std::move(transfers[0])), queued = finish(std::move(transfers[1]));
    EXPECT_TRUE(failed(posted.outcome, {Errc::peer_lost, Effect::unknown}));
    EXPECT_FALSE(posted.context);
    EXPECT_TRUE(failed(queued.outcome, {Errc::peer_lost, Effect::none}));
    EXPECT_TRUE(queued.context);
    EXPECT_TRUE(failed(finish(read(stalled, Blob(kib))).outcome, {Errc::peer_lost, "peer_timeout"}));
    EXPECT_EQ(fates[0].destroyed, 0);

    process->resume();
    await_that([&] { return fates[0].destroyed == 1; });
    EXPECT_TRUE(round_trip(stalled));
}

TEST_P(Stalls, OneClientFillsOnlyItsOwnShareAndQueue) {
    options.max_in_flight = 8;
    options.max_outstanding_per_client = 5;
    stall();
    std::vector<Transfer<Blob>> transfers(5);
    for (Transfer<Blob>& transfer : transfers) transfer = write(stalled, Blob(8, &fates[0]));
    std::optional<Refusal<Blob>> refusal = write(stalled, Blob(8)).take_refusal();
    ASSERT_TRUE(refusal);
    EXPECT_EQ(refusal->error.code(), Errc::queue_full);
    let_the_service_catch_up();
    EXPECT_EQ(fates[0].started, 2);
    EXPECT_EQ(service().outstanding(), 5U);

    process->resume();
    for (Transfer<Blob>& transfer : transfers) EXPECT_TRUE(succeeds(std::move(transfer)));
    EXPECT_TRUE(succeeds(service().transfer(std::move(refusal->request))));
}

TEST_P(Stalls, RemovingAClientWaitsForItsTransfers) {
    options.max_in_flight_per_client = 1;
    stall();
    std::array transfers{write(stalled, Blob(8)), write(stalled, Blob(8))};
    const std::future<void> removed = service().remove_peer(stalled.id);
    EXPECT_TRUE(write(stalled, Blob(8)).take_refusal());
    let_the_service_catch_up();
    EXPECT_EQ(removed.wait_for(0s), std::future_status::timeout);

    process->resume();
    ASSERT_EQ(removed.wait_for(patience), std::future_status::ready);
    for (Transfer<Blob>& transfer : transfers) EXPECT_TRUE(transfer.ready() && succeeds(std::move(transfer)));
}

TEST_P(Stalls, InvalidationWaitsForATransferThatWasDropped) {
    options.cache_entries = 8;
    stall();
    std::vector<std::byte> memory(8 * kib);
    {
        const auto dropped = read(stalled, Hook{[&] { return ++fates[0].started, std::span(memory); }});
        await_posted(fates[0]);
        let_the_service_catch_up();
    }
    EXPECT_FALSE(service().invalidate(std::span(memory).last(1), 10ms));
    process->resume();
    EXPECT_TRUE(service().invalidate(std::span(memory).last(1), patience));
    EXPECT_EQ(memory[0], std::byte{'h'});
}

TEST_P(Stalls, InvalidationDoesNotWaitForOtherBytesOfARegistration) {
    stall();
    std::vector<std::byte> storage(8 * kib);
    const std::span<std::byte> busy = std::span(storage).first(4 * kib);
    service().register_storage(storage);
    Transfer<Hook> transfer = read(stalled, Hook{[&] { return ++fates[0].started, busy; }});
    await_posted(fates[0]);
    let_the_service_catch_up();
    EXPECT_TRUE(service().invalidate(std::span(storage).last(4 * kib), 0s));
    EXPECT_FALSE(service().invalidate(busy.last(1), 0s));
    process->resume();
    EXPECT_TRUE(succeeds(std::move(transfer)));
    EXPECT_EQ(storage[0], std::byte{'h'});
}

TEST_P(Stalls, StoppingFencesWhatIsPostedAndGivesEveryContextBack) {
    options.max_in_flight_per_client = 2;
    stall();
    Transfer<Blob> posted = read(stalled, Blob(mib, &fates[0]));
    Transfer<Blob> dropped = write(stalled, Blob(16 * mib, &fates[1]));
    Transfer<Blob> queued = read(stalled, Blob(mib, &fates[2]));
    await_posted(fates[1]);
    dropped = {};
    const std::future<void> removed = service().remove_peer(stalled.id);

    service().stop(10ms);
    EXPECT_EQ(service().outstanding(), 0U);
    EXPECT_EQ(fates[1].destroyed, 1);
    EXPECT_EQ(removed.wait_for(0s), std::future_status::ready);
    ASSERT_TRUE(posted.ready() && queued.ready());
    const Completion<Blob> fenced = posted.wait();
    EXPECT_TRUE(failed(fenced.outcome, {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(failed(queued.wait().outcome, {Errc::cancelled, Effect::none}));

    process->resume();
    EXPECT_TRUE(contains(process->last_words(), "memory holds"));
    EXPECT_TRUE(filled_with(fenced.context.value().bytes(), 0));
}

TEST_P(Stalls, TheCapHoldsAcrossClients) {
    options.max_in_flight = 3;
    options.max_in_flight_per_client = 2;
    stall();
    const Remote twin = add(stalled.memory);
    std::vector<Transfer<Blob>> transfers;
    for (const Remote& client : {stalled, stalled, twin, twin})
        transfers.push_back(write(client, Blob(8, &fates[0])));
    await_that([&] { return fates[0].started >= 3; });
    EXPECT_TRUE(
        failed(finish(write(healthy, Blob(8), {.timeout = 10ms})).outcome, {Errc::timed_out, Effect::none}));
    EXPECT_EQ(fates[0].started, 3);
    process->resume();
    for (Transfer<Blob>& transfer : transfers) EXPECT_TRUE(succeeds(std::move(transfer)));
}

TEST_P(Stalls, DyingHalfWayThroughAReadHarmsNobodyElse) {
    if (on_device()) GTEST_SKIP() << "a device goes on with the read while the service's thread is held";
    Transfer<Blob> transfer = stall_in_mid_read();
    process->kill();
    const Completion<Blob> done = finish(std::move(transfer));
    EXPECT_TRUE(failed(done.outcome, {Errc::peer_lost, Effect::unknown}));
    EXPECT_EQ(done.context.value().bytes().front(), std::byte{'h'});
    EXPECT_TRUE(round_trip(healthy));
}

// Closing the endpoint here would crash tcp;ofi_rxm of libfabric 1.17.
TEST_P(Stalls, StoppingHalfWayThroughAReadLetsNoMoreLand) {
    if (on_device()) GTEST_SKIP() << "a device goes on with the read while the service's thread is held";
    Transfer<Blob> transfer = stall_in_mid_read();
    service().stop();
    Completion<Blob> done = finish(std::move(transfer));
    EXPECT_TRUE(failed(done.outcome, {Errc::cancelled, Effect::unknown}));
    const std::span<std::byte> memory = done.context.value().destination();
    EXPECT_EQ(memory.front(), std::byte{'h'});

    std::memset(memory.data(), 0xaa, memory.size());
    process->resume();
    EXPECT_TRUE(contains(process->last_words(), "memory holds"));
    EXPECT_EQ(std::memchr(memory.data(), 0, memory.size()), nullptr);
}

}  // namespace
}  // namespace belay::fabric::test
