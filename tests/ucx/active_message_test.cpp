#include "ucx/rig.hpp"

namespace belay::test {
namespace {

class UcxActiveMessages : public Ucx {
protected:
    static constexpr std::uint16_t id = 7;
    static constexpr ucx::AmOptions by_rendezvous{.protocol = ucx::Protocol::rendezvous};

    void SetUp() override {
        join();
        far_context.am_register(id);
    }
    ucx::ActiveMessage next() { return get(far_context.am_receive(id)); }
};

TEST_F(UcxActiveMessages, HeaderAndDataArriveByEitherProtocol) {
    for (const auto protocol : {ucx::Protocol::eager, ucx::Protocol::rendezvous}) {
        for (const std::size_t size : {std::size_t{1}, 100 * kib}) {
            const Buffer sent = patterned(*client_worker, size, size);
            const std::array parts{sent.slice(0, size / 2), sent.slice(size / 2, size - (size / 2))};
            Operation<void> sending = near.am_send(id, bytes_in(std::string("head")), parts, {protocol});
            ucx::ActiveMessage message = next();
            EXPECT_TRUE(same(message.header(), bytes_in("head")));
            EXPECT_EQ(message.size(), size);
            EXPECT_EQ(message.is_rendezvous(), protocol == ucx::Protocol::rendezvous);
            EXPECT_FALSE(message.sender());
            EXPECT_TRUE(has_pattern(get(message.read()).bytes(), size, size));
            EXPECT_TRUE(has_failed(message.read(), {Errc::invalid_argument, "read already"}));
            get(std::move(sending));
        }
    }
}

TEST_F(UcxActiveMessages, HeaderMayTravelAloneUpToItsLimit) {
    std::vector<std::byte> header = pattern(near_context.max_am_header(), 1);
    get(near.am_send(id, header));
    ucx::ActiveMessage message = next();
    EXPECT_TRUE(same(message.header(), header));
    EXPECT_EQ(get(message.read()).size(), 0U);
    header.emplace_back();
    EXPECT_TRUE(has_failed(near.am_send(id, header), {Errc::too_large, "header"}));
}

TEST_F(UcxActiveMessages, ReplyGoesToTheSender) {
    auto [other, its_server] = another();
    near_context.am_register(id);
    get(other.am_send(id, {}, client_worker->copy("ping"), {.reply = true}));
    ucx::Endpoint sender = next().sender();
    EXPECT_EQ(sender, its_server);
    get(sender.am_send(id, {}, server_worker->copy("pong"), {.reply = true}));
    ucx::ActiveMessage reply = get(near_context.am_receive(id));
    EXPECT_EQ(reply.sender(), other);
    EXPECT_EQ(get(reply.read()).text(), "pong");
}

TEST_F(UcxActiveMessages, EachIdHasItsOwnQueueOnceRegistered) {
    EXPECT_TRUE(has_failed(far_context.am_receive(3), {Errc::invalid_argument, "am_register"}));
    get(near.am_send(3, bytes_in("dropped")));
    await_arrival();
    far_context.am_register(3);
    far_context.am_register(3);
    get(near.am_send(3, bytes_in("three")));
    get(near.am_send(id, bytes_in("seven")));
    EXPECT_TRUE(same(next().header(), bytes_in("seven")));
    EXPECT_TRUE(same(get(far_context.am_receive(3)).header(), bytes_in("three")));
}

TEST_F(UcxActiveMessages, MessageWithAnyOtherIdIsHarmless) {
    for (const std::uint16_t other : std::array<std::uint16_t, 3>{0, id + 1, 60000}) {
        get(far.am_send(other, bytes_in("no handlers at all")));
        get(near.am_send(other, bytes_in("eager")));
        EXPECT_TRUE(
            fails(near.am_send(other, {}, client_worker->allocate(8), by_rendezvous), Errc::device_error));
    }
    say(far, "alive");
    EXPECT_EQ(hear(near_context), "alive");
}

TEST_F(UcxActiveMessages, DataGoesIntoTheCallersBufferIfItFits) {
    for (const auto protocol : {ucx::Protocol::eager, ucx::Protocol::rendezvous}) {
        Operation<void> sending = near.am_send(id, {}, client_worker->copy("placed"), {protocol});
        ucx::ActiveMessage message = next();
        const Buffer into = server_worker->allocate(16);
        EXPECT_TRUE(has_failed(message.read(into.slice(0, 2)), Errc::too_large));
        EXPECT_EQ(get(message.read(into)).size(), 6U);
        EXPECT_EQ(into.slice(0, 6).text(), "placed");
        get(std::move(sending));
    }
}

TEST_F(UcxActiveMessages, RendezvousWaitsUntilItIsReadOrDropped) {
    const Buffer sent = client_worker->allocate(64);
    near.am_send(id, {}, sent, by_rendezvous).cancel();
    ucx::ActiveMessage message = next();
    let_run();
    EXPECT_TRUE(sent.busy());
    message = {};
    get(client_worker->settled(sent));
}

TEST_F(UcxActiveMessages, CancelledReceiveOrReadLosesNothing) {
    Operation<ucx::ActiveMessage> untaken = far_context.am_receive(id);
    Operation<void> sending = near.am_send(id, {}, patterned(*client_worker, large, 2), by_rendezvous);
    until_ready(untaken);
    untaken = {};
    ucx::ActiveMessage message = next();

    stall(client_worker);
    const Buffer into = server_worker->allocate(large);
    Operation<Buffer> reading = message.read(into);
    EXPECT_TRUE(has_failed(message.read(), {Errc::invalid_argument, "being read"}));
    reading.cancel();
    EXPECT_TRUE(into.busy());
    resume();
    get(server_worker->settled(into));

    reading = message.read(into);
    until_ready(reading);
    reading = {};
    fill(into, 0);
    EXPECT_TRUE(has_pattern(get(message.read()).bytes(), large, 2));
    get(std::move(sending));
}

TEST_F(UcxActiveMessages, RendezvousOfSenderThatHasGoneIsLost) {
    near.am_send(id, {}, client_worker->allocate(64), by_rendezvous).detach();
    near.am_send(id, {}, client_worker->allocate(64), by_rendezvous).detach();
    ucx::ActiveMessage message = next();
    const ucx::ActiveMessage never_read = next();
    near.abort();
    get(far.ended());
    EXPECT_TRUE(fails(message.read(), Errc::peer_lost));
}

}  // namespace
}  // namespace belay::test
