#include "rpc/rig.hpp"

namespace belay::test {
namespace {

using Limits = RpcOverTcp;

constexpr std::uint64_t call_tag = 0xB100ULL << 48, reply_tag = 0xB200ULL << 48;

TEST_F(Limits, CallsBeyondThemAreRefusedUntilThereIsRoom) {
    limits.max_calls_per_connection = 2;
    limits.max_calls = 3;
    serve_calls();
    rpc::Client other = new_caller();
    std::array calls{caller.call("hold"), caller.call("hold"), other.call("hold")};
    until_held(3);
    EXPECT_TRUE(fails(caller.call("echo"), {Errc::queue_full, "max_calls_per_connection (2)"}));
    EXPECT_TRUE(fails(other.call("echo"), {Errc::queue_full, "max_calls (3)"}));
    EXPECT_TRUE(fails(other.call("echo"), {Errc::queue_full, Effect::none}));
    calls[0].cancel();
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, BytesBeyondThemAreNeverAllocated) {
    limits.max_bytes_per_connection = 3 * mib;
    serve_calls();
    Operation<Message> first = caller.call("hold", adopted(2 * mib));
    until_held(1);
    EXPECT_TRUE(fails(caller.call("echo", adopted(2 * mib)), {Errc::queue_full, Effect::none}));
    EXPECT_TRUE(fails(caller.call("echo", adopted(4 * mib)), {Errc::too_large, "max_bytes_per_connection"}));
    EXPECT_EQ(server_worker->stats().totals.bytes_read, 2 * mib);
    EXPECT_EQ(service->stats().refused, 2U);
    held[0].proceed.set();
    get(std::move(first));
    get(caller.call("echo", adopted(3 * mib)));
}

TEST_F(Limits, RepliesThatAStalledCallerLeavesUnreadCount) {
    limits.max_bytes = 2 * mib;
    serve_calls();
    service->add("large", [](rpc::Request) -> Task<rpc::Reply> { co_return adopted(mib); });
    std::array calls{caller.call("large"), caller.call("large"), caller.call("large")};
    client_worker->poll();
    stall(client_worker);
    until([&] { return service->stats().refused == 1; });
    EXPECT_EQ(service->stats().bytes, 2 * mib);
    resume();
    get(std::move(calls[1]));
    EXPECT_TRUE(fails(std::move(calls[2]), Errc::queue_full));
}

TEST_F(Limits, ReplyThatIsTooLargeFailsItsCallAndIsReleased) {
    caller_options.max_reply_size = 100;
    serve_calls();
    EXPECT_TRUE(fails(caller.call("echo", adopted(101)), {Errc::too_large, "max_reply_size"}));
    EXPECT_TRUE(fails(caller.call("echo", adopted(mib)), {Errc::too_large, Effect::unknown}));
    until([&] { return service->stats().calls == 0; });
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, MessageLimitFailsOnlyTheCallThatExceedsIt) {
    set_both(&Options::max_message_size, kib);
    serve_calls();
    service->add("wordy", [](rpc::Request) -> Task<rpc::Reply> { co_return std::string(2 * kib, 'w'); });
    EXPECT_TRUE(has_failed(caller.call("echo", adopted(2 * kib)), {Errc::too_large, Effect::none}));
    EXPECT_TRUE(fails(caller.call("wordy"), {Errc::too_large, Effect::unknown}));
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, UnansweredCallsAreBounded) {
    client_options.max_queued_operations = 4;
    serve_calls();
    std::array calls{caller.call("hold"), caller.call("hold"), caller.call("hold"), caller.call("hold")};
    EXPECT_TRUE(has_failed(caller.call("echo"), {Errc::queue_full, "max_queued_operations"}));
    calls[0].cancel();
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, RequestsThatAreCopiedToBeLentCountAsQueuedBytes) {
    client_options.max_queued_bytes = mib;
    serve_calls();
    const std::vector<std::byte> request(400 * kib);
    std::array calls{caller.call("hold", request), caller.call("hold", request)};
    EXPECT_TRUE(has_failed(caller.call("echo", request), {Errc::queue_full, "max_queued_bytes"}));
    calls[0].cancel();
    EXPECT_EQ(get(caller.call("echo", request)).size(), request.size());
}

TEST_F(Limits, ACancelIsSentEvenIfTheQueueIsFull) {
    client_options.max_queued_bytes = kib;
    use_small_window();
    serve_calls();
    Operation<Message> call = caller.call("hold");
    until_held(1);
    const Operation<void> large = caller.connection().send(std::vector<std::byte>(mib));
    call.cancel();
    until([&] { return held[0].request == nullptr; });
}

TEST_F(Limits, AttachmentsThatOverfillTheServersQueueFailOnlyTheirCall) {
    server_options.max_queued_operations = 8;
    serve_calls();
    const std::vector many(20, rpc::Attachment(client_worker->allocate(kib), {}));
    std::array calls{caller.call("hold", "", {.lend = many}), caller.call("hold", "", {.lend = many})};
    for (Operation<Message>& call : calls)
        EXPECT_TRUE(fails(std::move(call), {Errc::queue_full, Effect::none}));
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, MalformedCallEndsThatConnectionAlone) {
    serve_calls();
    const std::string hold("hold\4\0\0\0", 8);
    const std::vector<std::vector<std::pair<std::string, std::uint64_t>>> scripts{
        {{"", call_tag}},
        {{std::string("echo\5\0\0\0", 8), call_tag}},
        {{std::string("echo\4\xff\1\1", 8), call_tag}},
        {{"body and a lent one" + std::string(sizeof(Token), 't') + std::string("\4\0\1\0", 4), call_tag}},
        {{hold, call_tag | (0x7FULL << 48)}},
        {{hold, call_tag}, {hold, call_tag}}};
    for (const auto& script : scripts) {
        Connection stranger = get(client_worker->connect(where));
        for (const auto& [message, tag] : script) get(stranger.send(message, Tag{tag}));
        EXPECT_TRUE(fails(stranger.receive(), Errc::peer_lost));
    }
    EXPECT_TRUE(still_answers());
}

TEST_F(Limits, MalformedAnswerFailsTheCalls) {
    listen();
    for (const std::uint64_t kind : {1, 2, 3, 0x7F}) {
        Link made = link();
        Operation<Message> call = rpc::Client(made.client).call("echo");
        get(made.server.send("?", Tag{reply_tag | (kind << 48)}));
        EXPECT_TRUE(fails(std::move(call), Errc::protocol_error));
    }
}

}  // namespace
}  // namespace belay::test
