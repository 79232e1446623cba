#include "ucx/rig.hpp"

namespace belay::test {
namespace {

using UcxTags = Ucx;

TEST_F(UcxTags, MessagesOfEverySizeArriveWhole) {
    join();
    for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 7 * kib, 20 * kib, 300 * kib, large}) {
        const Buffer sent = patterned(*client_worker, size, size);
        Operation<void> first = near.tag_send(sent, Tag{size}), second = near.tag_send(sent, Tag{size});
        const Message pooled = get(far_context.tag_receive({size}));
        EXPECT_TRUE(has_pattern(pooled.bytes(), size, size));

        const Buffer into = server_worker->allocate(size + 8);
        const Message placed = get(far_context.tag_receive(into, {size}));
        EXPECT_EQ(placed.tag(), size);
        EXPECT_EQ(placed.bytes().data(), into.bytes().data());
        EXPECT_TRUE(has_pattern(placed.bytes(), size, size));
        EXPECT_TRUE(filled_with(into.bytes().subspan(size), 0));
        get(std::move(first));
        get(std::move(second));
    }
}

TEST_F(UcxTags, MaskSelectsAmongMessagesOfAllEndpoints) {
    join();
    auto [other, its_server] = another();
    Operation<Message> early = far_context.tag_receive({0x300, 0xf00});
    say(near, "one", 0x101);
    say(other, "two", 0x202);
    say(other, "three", 0x303);
    const Message third = get(std::move(early));
    EXPECT_EQ(third.tag(), 0x303U);
    EXPECT_EQ(hear(far_context, {0x2, 0xf}), "two");
    EXPECT_EQ(hear(far_context, {0, 0}), "one");
}

TEST_F(UcxTags, SendGathersItsBuffers) {
    join();
    for (const std::size_t size : {std::size_t{100}, 3 * mib}) {
        const Buffer whole = patterned(*client_worker, size, 2);
        const std::array parts{whole.slice(0, 10), whole.slice(10, 0), whole.slice(10, size - 10)};
        Operation<void> sending = near.tag_send(parts, Tag{});
        const Message message = get(far_context.tag_receive({}));
        EXPECT_TRUE(has_pattern(message.bytes(), size, 2));
        get(std::move(sending));
    }
}

TEST_F(UcxTags, MessageThatDoesNotFitIsLeftForAnotherReceive) {
    join();
    Operation<Message> waiting = far_context.tag_receive(server_worker->allocate(4), {});
    say(near, "too long");
    EXPECT_TRUE(fails(std::move(waiting), {Errc::too_large, Effect::none}));
    EXPECT_TRUE(has_failed(far_context.tag_receive(server_worker->allocate(4), {}), Errc::too_large));
    EXPECT_EQ(hear(far_context), "too long");
}

TEST_F(UcxTags, MessageOverTheLimitIsDropped) {
    server_options.max_message_size = 64 * kib;
    join();
    Operation<void> sending = near.tag_send(client_worker->allocate(large), Tag{});
    say(near, "next");
    EXPECT_TRUE(fails(far_context.tag_receive({}), {Errc::too_large, "max_message_size"}));
    EXPECT_EQ(hear(far_context), "next");
    get(std::move(sending));
}

TEST_F(UcxTags, CancelledReceiveFreesItsBufferAndLeavesMessageForNextCall) {
    join();
    const Buffer into = server_worker->allocate(16);
    Operation<Message> cancelled = far_context.tag_receive(into, {});
    cancelled.cancel();
    EXPECT_TRUE(has_failed(std::move(cancelled), {Errc::cancelled, Effect::none}));
    EXPECT_FALSE(into.busy());
    say(near, "kept");
    EXPECT_EQ(hear(far_context), "kept");
    EXPECT_TRUE(filled_with(into.bytes(), 0));
}

TEST_F(UcxTags, UntakenResultsReturnToTheirPlaces) {
    join();
    const Buffer into = server_worker->allocate(16);
    Operation<Message> first = far_context.tag_receive(into, {}), second = far_context.tag_receive({});
    for (const char* text : {"first", "second", "third"}) say(near, text);
    await_arrival();
    ASSERT_TRUE(first.ready() && second.ready());
    first = {};
    second = {};
    fill(into, 0);
    for (const char* text : {"first", "second", "third"}) EXPECT_EQ(hear(far_context), text);
}

TEST_F(UcxTags, ReceiveCancelledHalfWayKeepsItsBufferBusyAndLosesNothing) {
    join();
    Operation<void> sending = near.tag_send(patterned(*client_worker, large, 3), Tag{});
    say(near, "behind");
    await_arrival();
    stall(client_worker);
    const Buffer into = server_worker->allocate(large);
    far_context.tag_receive(into, {}).cancel();
    let_run();
    EXPECT_TRUE(into.busy());
    EXPECT_TRUE(has_failed(far_context.tag_receive(into, {}), Errc::buffer_busy));

    resume();
    const Message message = get(far_context.tag_receive({}));
    EXPECT_TRUE(has_pattern(message.bytes(), large, 3));
    EXPECT_FALSE(into.busy());
    EXPECT_EQ(hear(far_context), "behind");
    get(std::move(sending));
}

TEST_F(UcxTags, ReceivesCancelledAtEveryStepKeepTheOrder) {
    join();
    constexpr std::size_t count = 60;
    const auto size_of = [](std::size_t i) { return std::size_t{1} << (i % 21); };
    std::vector<Operation<void>> sends(count);
    for (std::size_t i = 0; i < count; ++i)
        sends[i] = near.tag_send(patterned(*client_worker, size_of(i), i), Tag{i});
    for (std::size_t i = 0; i < count; ++i) {
        for (std::size_t steps = 0; steps < i % 4; ++steps) {
            const Operation<Message> dropped = steps % 2 == 0 ? far_context.tag_receive(adopted(mib), {0, 0})
                                                              : far_context.tag_receive({0, 0});
            for (std::size_t step = 0; step < steps; ++step) turn();
        }
        const Message message = get(far_context.tag_receive(adopted(mib), {0, 0}));
        ASSERT_EQ(message.tag(), i);
        ASSERT_TRUE(has_pattern(message.bytes(), size_of(i), i));
    }
    get_all(sends);
}

TEST_F(UcxTags, CancelledSendHoldsItsBufferUntilUcxHasFinished) {
    join();
    std::weak_ptr<void> owner;
    Buffer sent = adopted(large, &owner);
    write_pattern(sent.mutable_bytes(), 4);
    Operation<void> sending = near.tag_send(sent, Tag{});
    sending.cancel();
    EXPECT_TRUE(has_failed(std::move(sending), {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(throws([&] { sent.mutable_bytes(); }, Errc::buffer_busy));
    sent = {};
    let_run();
    EXPECT_FALSE(owner.expired());

    const Message message = get(far_context.tag_receive({}));
    EXPECT_TRUE(has_pattern(message.bytes(), large, 4));
    until([&] { return owner.expired(); });
}

TEST_F(UcxTags, SenderThatGoesHalfWayFailsOnlyThatReceive) {
    join();
    auto [other, its_server] = another();
    near.tag_send(client_worker->allocate(large), Tag{}).detach();
    await_arrival();
    const Buffer into = server_worker->allocate(large);
    Operation<Message> receiving = far_context.tag_receive(into, {});
    turn();
    near.abort();
    EXPECT_TRUE(fails(std::move(receiving), Errc::peer_lost));
    EXPECT_FALSE(into.busy());
    say(other, "unaffected");
    EXPECT_EQ(hear(far_context), "unaffected");
}

TEST_F(UcxTags, RendezvousOfSenderThatHasGoneIsLost) {
    join();
    near.tag_send(client_worker->allocate(large), Tag{}).detach();
    await_arrival();
    near.abort();
    get(far.ended());
    EXPECT_TRUE(fails(far_context.tag_receive({}), Errc::peer_lost));
}

TEST_F(UcxTags, UnusableBuffersAndTooMuchWorkAreRefused) {
    client_options.max_queued_operations = 1;
    join();
    static constexpr std::array<std::byte, 8> constant{};
    EXPECT_TRUE(has_failed(near.tag_send(Buffer(), Tag{}), {Errc::invalid_argument, Effect::none}));
    EXPECT_TRUE(has_failed(far_context.tag_receive(Buffer::adopt_read_only(constant, nullptr), {}),
                           Errc::access_denied));
    const Operation<void> waiting = near.tag_send(client_worker->allocate(large), Tag{});
    EXPECT_TRUE(has_failed(near.tag_send(client_worker->allocate(1), Tag{}), Errc::queue_full));
    get(far_context.tag_receive({}));
}

}  // namespace
}  // namespace belay::test
