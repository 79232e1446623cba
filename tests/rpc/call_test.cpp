#include "rpc/rig.hpp"

namespace belay::test {
namespace {

using Calls = RpcOnEveryVariant;
BELAY_ON_EVERY_VARIANT(Calls);
using Call = RpcOverTcp;

TEST_P(Calls, PayloadsOfEverySizeComeBackWhole) {
    serve_calls();
    const std::size_t limit = caller_options.inline_limit;
    for (const std::size_t size :
         {0 * kib, std::size_t{1}, std::size_t{64}, std::size_t{65}, limit, limit + 1, mib}) {
        const Message from_buffer = get(caller.call("echo", patterned(*client_worker, size, size)));
        EXPECT_TRUE(has_pattern(from_buffer.bytes(), size, size));
        const Message from_span = get(caller.call("echo", pattern(size, size + 1)));
        EXPECT_TRUE(has_pattern(from_span.bytes(), size, size + 1));
    }
}

TEST_P(Calls, LargePayloadsAreReadFromWhereTheyAre) {
    serve_calls();
    const Buffer request = patterned(*client_worker, mib, 1);
    Operation<Message> call = caller.call("hold", request);
    EXPECT_EQ(client_worker->stats().bytes_allocated, mib);
    until_held(1);
    held[0].proceed.set();
    get(std::move(call));

    for (const Worker* worker : {&*client_worker, &*server_worker}) {
        EXPECT_EQ(worker->stats().totals.bytes_read, mib);
        EXPECT_LT(worker->stats().totals.bytes_sent, 100U);
    }
}

TEST_P(Calls, AreAnsweredInAnyOrder) {
    serve_calls();
    Operation<Message> first = caller.call("hold", "first");
    Operation<Message> second = caller.call("hold", "second");
    until_held(2);
    held[1].proceed.set();
    EXPECT_EQ(text_of(std::move(second)), "second");
    EXPECT_FALSE(first.ready());
    held[0].proceed.set();
    EXPECT_EQ(text_of(std::move(first)), "first");
}

TEST_P(Calls, DroppingOneDestroysItsHandlerAlone) {
    serve_calls();
    Operation<Message> dropped = caller.call("hold", "dropped");
    Operation<Message> kept = caller.call("hold", "kept");
    until_held(2);
    dropped = {};
    until([&] { return held[0].request == nullptr; });
    held[1].proceed.set();
    EXPECT_EQ(text_of(std::move(kept)), "kept");
    EXPECT_EQ(service->stats().cancelled, 1U);
}

TEST_P(Calls, LosingTheCallerDestroysItsHandlers) {
    serve_calls();
    Operation<Message> call = caller.call("hold");
    until_held(1);
    caller.connection().abort();
    EXPECT_TRUE(fails(std::move(call), {Errc::cancelled, Effect::unknown}));
    until([&] { return held[0].request == nullptr && service->stats().connections == 0; });
    EXPECT_TRUE(has_failed(caller.call("echo"), Errc::closed));
}

TEST_P(Calls, LosingTheServerFailsThem) {
    serve_calls();
    Operation<Message> call = caller.call("hold");
    until_held(1);
    held[0].request->connection.abort();
    EXPECT_TRUE(fails(std::move(call), {Errc::peer_lost, Effect::unknown}));
    EXPECT_TRUE(has_failed(caller.call("echo"), {Errc::peer_lost, Effect::none}));
}

TEST_F(Call, TimeoutCancelsTheHandlerEvenIfTheCallerHasStalled) {
    serve_calls();
    Operation<Message> call = caller.call("hold", "", {.timeout = 30ms});
    stall(client_worker);
    until([&] { return !held.empty() && held[0].request == nullptr; });
    resume();
    EXPECT_TRUE(fails(std::move(call), {Errc::timed_out, Effect::unknown}));
    EXPECT_TRUE(still_answers());
}

TEST_F(Call, HandlerIsToldTheTimeout) {
    serve_calls();
    const Operation<Message> limited = caller.call("hold", "", {.timeout = 1h});
    const Operation<Message> unlimited = caller.call("hold");
    until_held(2);
    EXPECT_EQ(held[0].request->timeout, 1h);
    EXPECT_EQ(held[1].request->timeout, Duration::max());
    EXPECT_TRUE(has_failed(caller.call("hold", "", {.timeout = 0s}), {Errc::timed_out, Effect::none}));
}

TEST_F(Call, LateReplyDoesNotGoToTheNextCall) {
    serve_calls();
    Operation<Message> abandoned = caller.call("echo", "old");
    stall(client_worker);
    until([&] { return service->stats().answered == 1; });
    abandoned.cancel();
    Operation<Message> next = caller.call("echo", "new");
    resume();
    EXPECT_EQ(text_of(std::move(next)), "new");
}

TEST_F(Call, LateReplyDoesNotGoToTheNextClient) {
    serve_calls();
    const Connection connection = caller.connection();
    Operation<Message> abandoned = std::exchange(caller, {}).call("echo", "old");
    abandoned.cancel();
    until([&] { return connection.counters().messages_received == 1; });
    rpc::Client one(connection), other(connection);
    Operation<Message> held_one = one.call("hold", "one");
    EXPECT_EQ(text_of(other.call("echo", "other")), "other");
    held.at(0).proceed.set();
    EXPECT_EQ(text_of(std::move(held_one)), "one");
}

TEST_F(Call, CancelledWhileQueuedNeverReachesItsHandler) {
    use_small_window();
    serve_calls();
    stall(server_worker);
    const std::vector<std::byte> filler(30 * kib);
    for (int count = 0; count < 8; ++count) caller.call("echo", filler).detach();
    Operation<Message> queued = caller.call("hold");
    queued.cancel();
    EXPECT_TRUE(has_failed(std::move(queued), {Errc::cancelled, Effect::none}));
    resume();
    EXPECT_TRUE(still_answers());
    EXPECT_TRUE(held.empty());
}

TEST_F(Call, FailuresConcernThatCallAlone) {
    serve_calls();
    Operation<Message> bystander = caller.call("hold", "unharmed");
    service->add("decline",
                 [](rpc::Request) -> Task<rpc::Reply> { co_return Error(Errc::access_denied, "not yours"); });

    EXPECT_TRUE(fails(caller.call("ehco"), {Errc::unsupported, "no method \"ehco\""}));
    EXPECT_TRUE(fails(caller.call("ehco", adopted(mib)), {Errc::unsupported, Effect::none}));
    EXPECT_TRUE(fails(caller.call("throw", "disk full"), {Errc::task_failed, "\"throw\" threw: disk full"}));
    EXPECT_TRUE(fails(caller.call("throw"), {Errc::task_failed, "peer lost: a back end went away"}));
    EXPECT_TRUE(fails(caller.call("throw", std::string(9000, 'x')), {Errc::task_failed, Effect::unknown}));
    EXPECT_TRUE(fails(caller.call("decline"), {Errc::access_denied, "not yours"}));

    held.at(0).proceed.set();
    EXPECT_EQ(text_of(std::move(bystander)), "unharmed");
    const rpc::ServerStats stats = service->stats();
    EXPECT_EQ(std::tuple(stats.answered, stats.refused, stats.failed), std::tuple(1U, 2U, 4U));
    EXPECT_EQ(server_worker->stats().unhandled_exceptions, 0U);
}

TEST_F(Call, AnErrorThatIsPassedOnDoesNotClaimThatNothingWasDone) {
    serve_calls();
    service->add("fail", [](rpc::Request request) -> Task<rpc::Reply> {
        if (request.body.text() == "own") co_return Error(Errc::invalid_argument);
        const Result<void> step = co_await request.connection.send(Buffer()).result();
        if (request.body.text() == "vouched for") co_return step.error().with(Effect::none);
        if (request.body.text() == "recoded") co_return step.error().with(Errc::refused);
        co_return step.error();
    });
    EXPECT_TRUE(fails(caller.call("fail", "own"), {Errc::invalid_argument, Effect::none}));
    EXPECT_TRUE(fails(caller.call("fail", "vouched for"), {Errc::invalid_argument, Effect::none}));
    EXPECT_TRUE(fails(caller.call("fail", "recoded"), {Errc::refused, Effect::unknown}));
    EXPECT_TRUE(fails(caller.call("fail", "passed on"), {Errc::invalid_argument, Effect::unknown}));
}

TEST_F(Call, TheApplicationsOwnCodeReachesTheCaller) {
    serve_calls();
    service->add("fail", [](rpc::Request request) -> Task<rpc::Reply> {
        const Error error =
            Error(Errc::invalid_argument, std::string(600, 'x')).with_application_code(0xdead'0404);
        if (request.body.text() == "throw") error.raise();
        co_return error;
    });
    for (const char* how : {"return", "throw"})
        EXPECT_EQ(finish(caller.call("fail", how)).error().application_code(), 0xdead'0404U);
    EXPECT_EQ(finish(caller.call("nonesuch")).error().application_code(), 0U);
}

TEST_F(Call, BadArgumentsAreNamed) {
    serve_calls();
    EXPECT_TRUE(has_failed(rpc::Client().call("echo"), {Errc::invalid_argument, "Client is empty"}));
    EXPECT_TRUE(has_failed(caller.call("echo", Buffer()), {Errc::invalid_argument, "Buffer is empty"}));
    EXPECT_TRUE(has_failed(caller.call(""), {Errc::invalid_argument, "1 to 255 bytes"}));
    EXPECT_TRUE(has_failed(caller.call(std::string(256, 'm')), {Errc::invalid_argument, "not 256"}));
    EXPECT_TRUE(throws([] { rpc::Client{Connection()}; }, Errc::invalid_argument));
    EXPECT_TRUE(still_answers());
}

TEST_F(Call, DetachedOneKeepsItsConnectionUntilItIsAnswered) {
    serve_calls();
    caller.call("hold").detach();
    caller = {};
    until_held(1);
    let_run();
    ASSERT_NE(held[0].request, nullptr);
    held[0].proceed.set();
    until([&] { return service->stats().connections == 0; });
    EXPECT_EQ(service->stats().answered, 1U);
}

TEST_F(Call, SharesAConnectionWithCallsTheOtherWayAndWithMessages) {
    serve_calls();
    Operation<Message> call = caller.call("hold", "outer");
    until_held(1);
    Connection back = held[0].request->connection;
    rpc::Server callbacks(*client_worker);
    callbacks.add("name", [](rpc::Request) -> Task<rpc::Reply> { co_return "the client"; });
    callbacks.serve(caller.connection());

    get(back.send("aside", Tag{7}));
    EXPECT_EQ(text_of(rpc::Client(back).call("name")), "the client");
    EXPECT_EQ(text_of(caller.connection().receive({7})), "aside");
    held[0].proceed.set();
    EXPECT_EQ(text_of(std::move(call)), "outer");
}

TEST_F(Call, HandlesOutliveTheirWorkers) {
    serve_calls();
    Operation<Message> call = caller.call("hold", adopted(mib));
    until_held(1);
    stall(server_worker);
    caller.connection().abort();
    client_worker.reset();
    EXPECT_TRUE(has_failed(std::move(call), Errc::cancelled));
    EXPECT_TRUE(has_failed(caller.call("echo", pattern(mib, 1)), Errc::closed));
    server_worker.reset();
    EXPECT_EQ(held[0].request, nullptr);
    EXPECT_TRUE(service->shutdown().ready());
}

}  // namespace
}  // namespace belay::test
