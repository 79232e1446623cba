#include "rpc/rig.hpp"

#include <array>

namespace belay::test {
namespace {

using Attachments = RpcOnEveryVariant;
BELAY_ON_EVERY_VARIANT(Attachments);

TEST_P(Attachments, HandlerReadsAndWritesThemInPlace) {
    serve_calls();
    const Buffer source = patterned(*client_worker, 8 * kib, 1);
    const Buffer pool = client_worker->allocate(64 * kib);
    const std::array<Range, 2> pages{{{40 * kib, 4 * kib}, {8 * kib, 4 * kib}}};
    const std::array lent{rpc::Attachment(source, {.access = Access::read}),
                          rpc::Attachment(pool, pages, {.access = Access::write})};
    Operation<Message> call = caller.call("hold", patterned(*client_worker, mib, 2), {.lend = lent});
    until_held(1);

    rpc::Request& request = *held[0].request;
    ASSERT_EQ(request.regions.size(), 2U);
    EXPECT_TRUE(has_pattern(request.body.bytes(), mib, 2));
    const Buffer staging = server_worker->allocate(8 * kib);
    get(request.connection.read(staging, request.regions[0]));
    EXPECT_TRUE(fails(request.connection.write(staging, request.regions[0]), Errc::access_denied));
    get(request.connection.write(staging, request.regions[1]));
    held[0].proceed.set();
    get(std::move(call));

    EXPECT_TRUE(same(pool.bytes().subspan(40 * kib, 4 * kib), source.bytes().first(4 * kib)));
    EXPECT_TRUE(same(pool.bytes().subspan(8 * kib, 4 * kib), source.bytes().last(4 * kib)));
    EXPECT_TRUE(filled_with(pool.bytes().subspan(12 * kib, 28 * kib), 0));
}

TEST_P(Attachments, NotifyTheCallersConnection) {
    serve_calls();
    const Buffer memory = client_worker->allocate(kib);
    const std::array lent{rpc::Attachment(memory, {})};
    const Operation<Message> call = caller.call("hold", "", {.lend = lent});
    until_held(1);
    rpc::Request& request = *held[0].request;
    get(request.connection.write(patterned(*server_worker, kib, 1), request.regions[0], {.notify = 7}));
    EXPECT_EQ(get(caller.connection().notification()), 7U);
    EXPECT_TRUE(has_pattern(memory.bytes(), kib, 1));
}

TEST_P(Attachments, AreFencedBeforeTheAnswerEvenIfTheHandlerKeepsThem) {
    serve_calls();
    const Buffer memory = client_worker->allocate(4 * kib);
    const std::array lent{rpc::Attachment(memory, {})};
    for (const bool succeeds : {true, false}) {
        held.clear();
        Operation<Message> call = caller.call("hold", "", {.lend = lent});
        until_held(1);
        Connection connection = held[0].request->connection;
        const RemoteRegion kept = held[0].request->regions.at(0);
        succeeds ? held[0].proceed.set() : held[0].proceed.fail(Error(Errc::device_error));

        EXPECT_EQ(static_cast<bool>(finish(std::move(call))), succeeds);
        EXPECT_EQ(client_worker->stats().leases, 0U);
        EXPECT_FALSE(memory.busy());
        EXPECT_TRUE(fails(connection.write(patterned(*server_worker, kib, 1), kept), Errc::revoked));
        EXPECT_TRUE(filled_with(memory.bytes(), 0));
    }
}

TEST_P(Attachments, OfACancelledCallAreBusyUntilALateWriteCannotLand) {
    serve_calls();
    const Buffer memory = client_worker->allocate(4 * kib);
    const std::array lent{rpc::Attachment(memory, {})};
    Operation<Message> call = caller.call("hold", "", {.lend = lent});
    until_held(1);
    Connection connection = held[0].request->connection;
    const RemoteRegion kept = held[0].request->regions.at(0);

    call.cancel();
    EXPECT_EQ(memory.busy(), variant.fences_by_recall());
    get(client_worker->settled(memory));
    fill(memory, 0xAA);
    EXPECT_TRUE(fails(connection.write(patterned(*server_worker, kib, 1), kept), Errc::revoked));
    EXPECT_TRUE(filled_with(memory.bytes(), 0xAA));
    EXPECT_TRUE(still_answers());
}

using Attachment = RpcOverTcp;

TEST_F(Attachment, OfADetachedCallIsBusyUntilItIsOver) {
    serve_calls();
    const Buffer memory = client_worker->allocate(4 * kib);
    const std::array lent{rpc::Attachment(memory, {})};
    caller.call("hold", "", {.lend = lent}).detach();
    until_held(1);
    EXPECT_TRUE(memory.busy());
    held[0].proceed.set();
    until([&] { return !memory.busy(); });
}

TEST_F(Attachment, ThatCannotBeLentFailsTheCallAndLeavesNothing) {
    serve_calls();
    const Buffer memory = client_worker->allocate(kib);
    const std::array<Range, 1> beyond{{{kib, 1}}};
    const std::array lent{rpc::Attachment(memory, {}), rpc::Attachment(memory, beyond, {})};
    EXPECT_TRUE(has_failed(caller.call("hold", "", {.lend = lent}), {Errc::out_of_bounds, Effect::none}));
    EXPECT_EQ(client_worker->stats().leases, 0U);

    std::vector many(256, lent[0]);
    EXPECT_TRUE(has_failed(caller.call("hold", "", {.lend = many}), {Errc::too_large, "255 attachments"}));
    many.pop_back();
    const Operation<Message> most = caller.call("hold", adopted(mib), {.lend = many});
    until_held(1);
    EXPECT_EQ(held[0].request->regions.size(), 255U);
}

TEST_F(Attachment, NotificationsThatNobodyTakesDoNotStopLaterCalls) {
    use_small_window();
    serve_calls();
    service->add("notify", [](rpc::Request request) -> Task<rpc::Reply> {
        const Buffer source = adopted(1);
        co_await request.connection.write(source, request.regions.at(0), {.notify = 1});
        co_return {};
    });
    const std::array lent{rpc::Attachment(client_worker->allocate(1), {})};
    for (int count = 0; count < 600; ++count) get(caller.call("notify", "", {.lend = lent}));
    EXPECT_EQ(get(caller.connection().notification()), 1U);
}

TEST_F(Attachment, KeepsAListOfPagesThatIsATemporary) {
    start();
    const Buffer pool = client_worker->allocate(64);
    const auto attach = [&pool](std::size_t offset) {
        return std::vector{rpc::Attachment(pool, std::vector<Range>{{offset, 1}, {32, 2}}, {}),
                           rpc::Attachment(pool, std::array{Range{offset, 1}, Range{32, 2}}, {}),
                           rpc::Attachment(pool, {{{offset, 1}, {32, 2}}}, {})};
    };
    const std::vector first = attach(5), second = attach(9);
    for (const rpc::Attachment& attachment : first) {
        const std::span pages = attachment.pages.value_or(std::span<const Range>());
        ASSERT_EQ(pages.size(), 2U);
        EXPECT_EQ(pages[0].offset, 5U);
    }

    const std::vector<Range> named{{0, 1}};
    EXPECT_EQ(rpc::Attachment(pool, named, {}).pages.value_or(std::span<const Range>()).data(), named.data());
}

TEST_F(Attachment, WithNoPagesLendsNothing) {
    serve_calls();
    const std::array lent{rpc::Attachment(client_worker->allocate(kib), std::span<const Range>(), {})};
    const Operation<Message> call = caller.call("hold", "", {.lend = lent});
    until_held(1);
    EXPECT_EQ(held[0].request->regions.at(0).size(), 0U);
}

}  // namespace
}  // namespace belay::test
