// Rules D1, D3, D5 and D7: messages, credits and closing.

#include "support/fixture.hpp"

#include <algorithm>
#include <set>

namespace belay::test {
namespace {

BELAY_SUITE(D1);

TEST_P(D1, MessagesOfEverySizeArriveWholeAndInOrder) {
    connect();
    std::vector<std::size_t> sizes = {0, variant.large(), 0};
    for (std::size_t power = 2; power <= 128 * kib; power *= 2) {
        sizes.insert(sizes.end(), {power - 1, power, power + 1});
    }
    std::vector<Operation<void>> sends(sizes.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) {
        sends[i] = client.send(patterned(*client_worker, sizes[i], i), Tag{~i});
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
        const Message message = get(server.receive());
        EXPECT_EQ(message.tag(), ~i);
        EXPECT_TRUE(has_pattern(message.bytes(), sizes[i], i));
    }
    get_all(sends);
    EXPECT_TRUE(still_connected());
}

TEST_P(D1, EveryKindOfSourceGivesTheSameMessage) {
    connect();
    for (const std::size_t size : {10U, 100'000U}) {
        const std::vector<std::byte> contents = pattern(size, 1);
        const Buffer pooled = client_worker->copy(contents);
        const Buffer foreign = adopted(size);
        write_pattern(foreign, 1);
        const std::array parts = {pooled.slice(0, 3), pooled.slice(3, 0), foreign.slice(3, size - 3)};
        get(client.send(pooled));
        get(client.send(foreign));
        get(client.send(parts));
        get(client.send(contents));
        get(client.send(pooled.text()));
        for (int i = 0; i < 5; ++i) EXPECT_TRUE(same(get(server.receive()).buffer(), contents)) << i;
    }
}

TEST_P(D1, ABufferMayBeNamedOrMovedOrPassedByValue) {
    connect();
    Operation<void> (Connection::* const by_value)(Buffer, Tag) = &Connection::send;
    for (const std::size_t size : {10U, 100U, 100'000U}) {
        const Buffer named = patterned(*client_worker, size, 1);
        Buffer moved = named;
        const std::array sends{client.send(named), client.send(std::move(moved)),
                               (client.*by_value)(named, {})};
        EXPECT_FALSE(moved);  // NOLINT(bugprone-use-after-move)
        for (std::size_t count = 0; count < sends.size(); ++count)
            EXPECT_TRUE(has_pattern(get(server.receive()).buffer(), size, 1)) << count;
    }
}

TEST_P(D1, TheLargestMessageArrivesAndALargerOneIsRefused) {
    use_small_window();
    server_options.max_message_size = 300 * kib;
    connect();
    Operation<void> send = client.send(patterned(*client_worker, 300 * kib, 1));
    EXPECT_TRUE(has_pattern(get(server.receive()).buffer(), 300 * kib, 1));
    get(std::move(send));

    const Buffer too_much = adopted(300 * kib + 1);
    const Expected too_large(Errc::too_large, Effect::none);
    EXPECT_TRUE(fails(client.send(too_much), too_large));
    EXPECT_TRUE(fails(client.send(Contents(too_much).bytes()), {Errc::too_large, "max_message_size"}));
    EXPECT_TRUE(fails(client.send(std::array{too_much.slice(0, 200 * kib), too_much.slice(0, 200 * kib)}),
                      too_large));
    EXPECT_TRUE(fails(server.send(too_much), too_large));
    EXPECT_TRUE(still_connected());
}

TEST_P(D1, WaitingFilteredReceivesMatchBeforePlainOnes) {
    connect();
    Operation<Message> plain = server.receive();
    Operation<Message> exact = server.receive(TagFilter{0x12});
    Operation<Message> masked = server.receive(TagFilter{.value = 0x10, .mask = 0xf0});
    for (const std::uint64_t tag : {0x12U, 0x112U, 0x22U}) get(client.send("", Tag{tag}));
    EXPECT_EQ(get(std::move(exact)).tag(), 0x12U);
    EXPECT_EQ(get(std::move(masked)).tag(), 0x112U);
    EXPECT_EQ(get(std::move(plain)).tag(), 0x22U);
}

TEST_P(D1, AFilterTakesTheOldestMatchAndLeavesTheRestInOrder) {
    connect();
    EXPECT_FALSE(server.try_receive());
    for (const std::uint64_t tag : {1U, 2U, 3U, 4U, 5U}) get(client.send("", Tag{tag}));
    EXPECT_EQ(get(server.receive(TagFilter{5})).tag(), 5U);
    EXPECT_EQ(get(server.receive(TagFilter{.value = 0, .mask = 1})).tag(), 2U);
    for (const std::uint64_t tag : {1U, 3U, 4U}) EXPECT_EQ(server.try_receive().value().tag(), tag);
    EXPECT_FALSE(server.try_receive());
}

Task<> send_numbers(Connection connection, std::uint64_t first, std::uint64_t count) {
    for (std::uint64_t n = first; n < first + count; ++n) co_await connection.send("number", Tag{n});
}

Task<> receive_numbers(Connection connection, std::uint64_t count, std::set<std::uint64_t>& seen) {
    for (std::uint64_t i = 0; i < count; ++i) {
        const Message message = co_await connection.receive();
        seen.insert(message.tag());
    }
}

TEST_P(D1, TenSendersAndTenReceiversDeliverEverythingOnce) {
    connect();
    std::set<std::uint64_t> seen;
    TaskGroup senders(*client_worker), receivers(*server_worker);
    for (std::uint64_t i = 0; i < 10; ++i) {
        receivers.spawn(receive_numbers(server, 50, seen));
        senders.spawn(send_numbers(client, i * 50, 50));
    }
    get(senders.join());
    get(receivers.join());
    EXPECT_EQ(seen.size(), 500U);
    EXPECT_TRUE(still_connected());
}

TEST_P(D1, CountersTellWhatMoved) {
    connect();
    const RemoteRegion region = get(client.request_region(64, {.access = Access::all}));
    get(client.send("12345"));
    get(server.receive());
    get(client.write(zeroed(*client_worker, 64), region));
    get(client.read(zeroed(*client_worker, 32), region));
    get(client.fetch_add(region, 1));
    for (const Counters& counters : {client.counters(), client_worker->stats().totals}) {
        EXPECT_EQ(counters.messages_sent, 1U);
        EXPECT_EQ(counters.bytes_sent, 5U);
        EXPECT_EQ(counters.writes + counters.reads + counters.atomics, 3U);
        EXPECT_EQ(counters.bytes_written, 64U);
        EXPECT_EQ(counters.bytes_read, 32U);
    }
    EXPECT_EQ(server.counters().messages_received, 1U);
    EXPECT_EQ(server.counters().bytes_received, 5U);
}

class D3 : public Conformance {
protected:
    D3() {
        use_small_window();
        server_options.peer_memory_limit = 256 * kib;  // so that a short flood fills the other queues
    }

    // Repeats `begin` until it has to wait for the reader, and returns the one that does.
    Operation<void> repeat_until_held(const std::function<Operation<void>()>& begin,
                                      const std::function<bool(const Operation<void>&)>& is_held) {
        for (int round = 0; round < 1000; ++round) {
            std::vector<Operation<void>> batch(100);
            for (auto& operation : batch) operation = begin();
            if (std::ranges::any_of(batch, is_held)) return std::move(batch.back());
        }
        give_up("it was never held back");
    }
    Operation<void> flood_notifications(const RemoteRegion& region) {
        const Buffer source = zeroed(*client_worker, 1);
        // Round trips do not wait for a GPU's copies, but a later write queues behind them.
        const auto is_held = [&](const Operation<void>& write) {
            if (!held_back(write)) return false;
            get(client.write(source, region));
            return held_back(write);
        };
        return repeat_until_held([&] { return client.write(source, region, {.notify = 1}); }, is_held);
    }
    Operation<void> flood_offers() {
        const Buffer memory = zeroed(*client_worker, 8);
        return repeat_until_held([&] { return client.offer(memory, checked_lease); },
                                 [this](const auto& offer) { return held_back(offer); });
    }
    void expect_messages_flow() { EXPECT_TRUE(still_connected()); }
    void expect_notifications_flow() {
        get(client.write(zeroed(*client_worker, 8), get(client.request_region(8)), {.notify = 9}));
        EXPECT_EQ(get(server.notification()), 9U);
    }
    void expect_offers_flow() {
        get(client.offer(zeroed(*client_worker, 24)));
        EXPECT_EQ(get(server.receive_region()).size(), 24U);
    }
    void expect_one_sided_and_revoke_flow() {
        Loan loan = share(zeroed(*server_worker, 8), {.access = Access::all});
        get(client.write(zeroed(*client_worker, 8), loan.region));
        get(client.read(zeroed(*client_worker, 8), loan.region));
        if (!testing_gpu_memory()) get(client.fetch_add(loan.region, 1));
        get(loan.lease.revoke());
        Lease ours = get(client.lend(zeroed(*client_worker, 8)));
        const RemoteRegion theirs = get(server.open(ours.token()));
        EXPECT_TRUE(finish(ours.revoke()));
    }
};
BELAY_ON_EVERY_VARIANT(D3);

TEST_P(D3, FarMoreSendsThanFitWaitInBoundedMemory) {
    connect();
    const Buffer message = patterned(*client_worker, kib, 1);
    std::vector<Operation<void>> sends(2000);
    for (std::size_t i = 0; i < sends.size(); ++i) sends[i] = client.send(message, Tag{i});
    let_run();
    EXPECT_FALSE(sends.back().ready());
    EXPECT_LE(server_worker->stats().bytes_allocated, 4 * server_options.message_window);
    for (std::size_t i = 0; i < sends.size(); ++i) ASSERT_EQ(get(server.receive()).tag(), i);
    get_all(sends);
}

TEST_P(D3, TooManyWaitingOperationsIsQueueFull) {
    client_options.max_queued_operations = 100;
    connect();
    Backlog backlog = fill_window();
    std::vector<Operation<void>> sends(100);
    for (auto& send : sends) send = client.send("waits");
    EXPECT_FALSE(sends[90].ready());
    EXPECT_TRUE(has_failed(client.send("one too many"), {Errc::queue_full, Effect::none}));
    sends.clear();
    for (std::size_t i = 0; i <= backlog.sent; ++i) get(server.receive());
    EXPECT_TRUE(still_connected());
}

TEST_P(D3, TooManyCopiedBytesIsQueueFull) {
    client_options.max_queued_bytes = 300 * kib;
    connect();
    const Backlog backlog = fill_window();
    const std::vector<std::byte> message(200 * kib);
    Operation<void> fits = client.send(message);
    EXPECT_FALSE(fits.ready());
    EXPECT_TRUE(has_failed(client.send(message), {Errc::queue_full, Effect::none}));
    fits.cancel();
    EXPECT_FALSE(client.send(message).ready());
}

TEST_P(D3, UnreadMessagesHoldBackOnlyMessages) {
    connect();
    const Backlog backlog = fill_window();
    expect_notifications_flow();
    expect_offers_flow();
    expect_one_sided_and_revoke_flow();
    EXPECT_FALSE(backlog.waiting.ready());
    EXPECT_TRUE(finish(client.close()));
}

TEST_P(D3, UnreadNotificationsHoldBackOnlyNotifyingWrites) {
    connect();
    const RemoteRegion region = get(client.request_region(8));
    Operation<void> held = flood_notifications(region);
    expect_messages_flow();
    expect_offers_flow();
    expect_one_sided_and_revoke_flow();
    EXPECT_TRUE(finish(client.write(zeroed(*client_worker, 8), region)));
    EXPECT_FALSE(held.ready());

    until([&] {
        for (auto next = server.notification(); next.ready(); next = server.notification())
            get(std::exchange(next, {}));
        return held.ready();
    });
    get(std::move(held));
    held = flood_notifications(region);
    EXPECT_TRUE(finish(client.close()));
}

TEST_P(D3, UnreadOffersHoldBackOnlyOffers) {
    connect();
    const Operation<void> held = flood_offers();
    expect_messages_flow();
    expect_notifications_flow();
    expect_one_sided_and_revoke_flow();
    EXPECT_TRUE(fails(client.offer(zeroed(*client_worker, 8), {.lifetime = 1ms}), Errc::revoked));
    EXPECT_FALSE(held.ready());
    EXPECT_TRUE(finish(client.close()));
}

TEST_P(D3, AMessageThatWasTakenHoldsNoCredit) {
    connect();
    const Buffer source = patterned(*client_worker, 16 * kib, 1);
    std::vector<Message> kept(100);
    for (Message& message : kept) {
        get(client.send(source));
        message = get(server.receive());
    }
    for (const Message& message : kept) EXPECT_TRUE(same(message.bytes(), source));
}

BELAY_SUITE(D5);

TEST_P(D5, TheSourceMayBeReusedOnceSendSucceeds) {
    connect();
    for (const std::size_t size : {std::size_t{8}, 20 * kib, variant.large()}) {
        const Buffer source = patterned(*client_worker, size, 1);
        Operation<Message> receive = server.receive();
        get(client.send(source));
        fill(source, 0);
        EXPECT_TRUE(has_pattern(get(std::move(receive)).buffer(), size, 1));
    }
}

// On tcp, some of these are copied into a batch and some go from where they are.
TEST_P(D5, ManySendsInARowSucceedInOrderAndOnlyOnceTheirSourcesAreFree) {
    connect();
    const std::array sizes{std::size_t{8}, 12 * kib, 20 * kib, 128 * kib, 129 * kib, 40 * kib};
    const std::size_t count = variant.rdma ? 12 : 60;
    std::vector<Buffer> sources(count);
    std::vector<Operation<void>> sends;
    for (std::size_t index = 0; index < count; ++index)
        sources[index] = patterned(*client_worker, sizes[index % sizes.size()], index);
    for (const Buffer& source : sources) {
        sends.push_back(client.send(source));
        if (!sends.back().ready()) continue;
        EXPECT_TRUE(std::ranges::all_of(sends, &Operation<void>::ready));
        fill(source, 0);
    }
    for (std::size_t index = 0; index < count; ++index) {
        Operation<Message> receiving = server.receive();
        get(std::move(sends[index]));
        fill(sources[index], 0);
        ASSERT_TRUE(has_pattern(get(std::move(receiving)).buffer(), sources[index].size(), index)) << index;
    }
}

TEST_P(D5, SpansAreCopiedBeforeSendReturns) {
    use_small_window();
    connect();
    const Backlog backlog = fill_window();
    std::string text(5000, 'a');
    std::vector<Buffer> parts = {client_worker->copy("gath"), client_worker->copy("ered")};
    const Operation<void> first = client.send(text);
    const Operation<void> second = client.send(parts);
    text.assign(5000, 'b');
    parts.clear();
    for (std::size_t i = 0; i <= backlog.sent; ++i) get(server.receive());
    EXPECT_EQ(receive_text(server), std::string(5000, 'a'));
    EXPECT_EQ(receive_text(server), "gathered");
}

TEST_P(D5, CloseSucceedsOnlyOnceThePeersLibraryHasEverything) {
    connect();
    stall(server_worker);
    Operation<void> send = client.send(patterned(*client_worker, variant.large(), 1));
    client.send("last").detach();
    Operation<void> close = client.close();
    let_run();
    EXPECT_FALSE(close.ready());

    resume();
    get(std::move(close));
    get(std::move(send));
    EXPECT_TRUE(has_pattern(server.try_receive().value().buffer(), variant.large(), 1));
    EXPECT_EQ(receive_text(server), "last");
    EXPECT_TRUE(fails(server.receive(), Errc::closed));
    EXPECT_TRUE(fails(server.send("too late"), Errc::closed));
}

TEST_P(D5, CloseEndsOurLeasesAndDiscardsOurUnreadInput) {
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    Loan loan = share(memory);
    get(client.send("unread", Tag{1}));
    get(client.send("read", Tag{2}));
    get(server.receive(TagFilter{2}));
    Operation<Message> waiting = server.receive(TagFilter{3});
    get(server.close());

    EXPECT_TRUE(finish(loan.lease.ended()));
    EXPECT_FALSE(server.try_receive());
    EXPECT_TRUE(fails(std::move(waiting), Errc::closed));
    EXPECT_TRUE(fails(server.receive(), Errc::closed));
    EXPECT_TRUE(fails(server.send("too late"), {Errc::closed, Effect::none}));
    EXPECT_TRUE(fails(server.lend(memory), Errc::closed));
    EXPECT_FALSE(finish(client.write(patterned(*client_worker, 64, 1), loan.region)));
    EXPECT_TRUE(filled_with(memory, 0));
    EXPECT_TRUE(finish(server.close()));
}

TEST_P(D5, BothEndsMayCloseAtOnce) {
    connect();
    get(client.send("goodbye"));
    get(server.send("goodbye"));
    Operation<void> first = client.close();
    Operation<void> second = server.close();
    EXPECT_TRUE(finish(std::move(first)));
    EXPECT_TRUE(finish(std::move(second)));
}

TEST_P(D5, CloseReportsADetachedSendThatThePeersCloseCutShort) {
    connect();
    client.send(zeroed(*client_worker, variant.large())).detach();
    Operation<void> ours = client.close();
    Operation<void> theirs = server.close();
    EXPECT_TRUE(fails(std::move(ours), Errc::closed));
    EXPECT_TRUE(finish(std::move(theirs)));
}

TEST_P(D5, CloseReportsADetachedSendThatThePeerHasNoRoomFor) {
    use_small_window();
    server_options.peer_memory_limit = mib;
    connect();
    const Buffer message = zeroed(*client_worker, 200 * kib);
    for (int i = 0; i < 10; ++i) client.send(message).detach();
    Operation<void> awaited = client.send(message);
    EXPECT_TRUE(fails(client.close(), Errc::out_of_memory));
    EXPECT_TRUE(fails(std::move(awaited), {Errc::closed, Effect::none}));
}

TEST_P(D5, TheEndOfAConnectionNeverOvertakesItsData) {
    connect();
    {
        const RemoteRegion region = get(client.request_region(64));
        get(client.write(patterned(*client_worker, 64, 1), region, {.notify = 3}));
        get(client.hand_back(region));
    }
    for (std::uint64_t i = 0; i < 50; ++i) client.send(pattern(10 * kib, i), Tag{i}).detach();
    client = {};
    until([&] { return client_worker->stats().connections == 0; });

    for (std::uint64_t i = 0; i < 50; ++i) ASSERT_EQ(get(server.receive()).tag(), i);
    EXPECT_EQ(get(server.notification()), 3U);
    EXPECT_TRUE(has_pattern(get(server.receive_buffer()), 64, 1));
    EXPECT_TRUE(fails(server.receive(), Errc::closed));
    EXPECT_TRUE(fails(server.notification(), Errc::closed));
    EXPECT_TRUE(fails(server.receive_buffer(), Errc::closed));
    EXPECT_TRUE(fails(server.receive_region(), Errc::closed));
}

Task<> send_and_return(Worker& worker, Connection connection, std::size_t size) {
    co_await connection.send("first");
    connection.send(patterned(worker, size, 1)).detach();
}

TEST_P(D5, AProgramThatSendsAndReturnsLosesNothing) {
    server_options.linger = patience;
    const auto child = connect_to_peer([&](Worker& worker, Connection connection) {
        return send_and_return(worker, connection, variant.large());
    });
    EXPECT_EQ(exit_status(*child), 0);
    EXPECT_EQ(receive_text(client), "first");
    EXPECT_TRUE(has_pattern(get(client.receive()).buffer(), variant.large(), 1));
    EXPECT_TRUE(fails(client.receive(), Errc::closed));
}

TEST_P(D5, ShutdownStopsAcceptingAndFinishesEveryCloseAndFence) {
    connect();
    const Loan loan = share(zeroed(*server_worker, 64));
    Operation<Connection> accept = listener.accept();
    server.send("goodbye").detach();
    get(server_worker->shutdown());
    EXPECT_EQ(server_worker->stats().connections, 0U);
    EXPECT_EQ(server_worker->stats().leases, 0U);
    EXPECT_TRUE(fails(std::move(accept), Errc::closed));
    EXPECT_EQ(receive_text(client), "goodbye");
    EXPECT_TRUE(fails(client.receive(), Errc::closed));
}

BELAY_SUITE(D7);

TEST_P(D7, OnAnIdleConnectionWorkGoesOutWithoutAPoll) {
    BELAY_SKIP_ON_GPU("GPU memory has to be staged or shared first");
    connect();
    const Buffer memory = zeroed(*server_worker, 64);
    const Loan loan = share(memory);
    let_run();
    stall(client_worker);
    const Operation<void> send = client.send("at once");
    EXPECT_EQ(receive_text(server), "at once");

    resume();
    let_run();
    stall(client_worker);
    const Operation<void> write = client.write(patterned(*client_worker, 64, 1), loan.region);
    EXPECT_TRUE(eventually([&] { return has_pattern(memory, 64, 1); }));
}

TEST_P(D7, ABurstGoesOutByTheNextPoll) {
    connect_with_room();
    for (std::uint64_t i = 0; i < 8; ++i) client.send("burst", Tag{i}).detach();
    client_worker->poll();
    stall(client_worker);
    for (std::uint64_t i = 0; i < 8; ++i) EXPECT_EQ(get(server.receive()).tag(), i);
}

TEST_P(D7, ALongTransferDoesNotHoldUpAMessage) {
    connect();
    const std::size_t size = 2 * variant.large();
    const Loan loan = share(zeroed(*server_worker, size), checked_lease);
    Operation<void> write = client.write(zeroed(*client_worker, size), loan.region);
    const Operation<void> send = client.send("overtakes");
    EXPECT_EQ(receive_text(server), "overtakes");
    EXPECT_FALSE(write.ready());
    get(std::move(write));
}

}  // namespace
}  // namespace belay::test
