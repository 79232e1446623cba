// Rule F5 for calls: what one caller, or one kind of traffic, can keep from another.
#include "rpc/rig.hpp"

namespace belay::test {
namespace {

class F5Calls : public RpcOnEveryVariant {
protected:
    /// Serves `connection` at the client's end too.
    void serve_back(const Connection& connection) {
        other_service.emplace(*client_worker, limits);
        other_service->add(
            "echo", [](rpc::Request request) -> Task<rpc::Reply> { co_return std::move(request.body); });
        other_service->serve(connection);
    }
    /// Returns the server's end of the caller's connection.
    Connection connection_to_caller() {
        Operation<Message> call = caller.call("hold");
        until_held(1);
        Connection connection = held[0].request->connection;
        held[0].proceed.set();
        get(std::move(call));
        return connection;
    }
    void TearDown() override {
        other_service.reset();
        RpcOnEveryVariant::TearDown();
    }

    std::optional<rpc::Server> other_service;
};
BELAY_ON_EVERY_VARIANT(F5Calls);

TEST_P(F5Calls, UnreadMessagesHoldBackNeitherCallsNorAnswers) {
    use_small_window();
    serve_calls();
    std::array ends{caller.connection(), connection_to_caller()};
    std::vector<Operation<void>> sends;
    constexpr std::size_t count = 64;
    for (Connection& end : ends) {
        for (std::size_t index = 0; index < count; ++index)
            sends.push_back(end.send(pattern(16 * kib, index), Tag{1}));
    }

    for (int round = 0; round < 20; ++round)
        EXPECT_EQ(get(caller.call("echo", adopted(30 * kib))).size(), 30 * kib);
    EXPECT_FALSE(sends[count - 1].ready());
    EXPECT_FALSE(sends.back().ready());
    for (Connection& end : ends) {
        for (std::size_t index = 0; index < count; ++index) {
            const Message message = get(end.receive({1}));
            ASSERT_TRUE(has_pattern(message.bytes(), 16 * kib, index));
        }
    }
    get_all(sends);
}

TEST_P(F5Calls, ABurstBothWaysThatOverloadsBothEndsIsAllAnswered) {
    use_small_window();
    limits.max_bytes_per_connection = kib;
    serve_calls();
    serve_back(caller.connection());
    rpc::Client other_caller(connection_to_caller());
    const std::string request(2 * kib, 'r');
    std::vector<Operation<Message>> calls;
    for (int count = 0; count < 1500; ++count) {
        calls.push_back(caller.call("echo", request));
        calls.push_back(other_caller.call("echo", request));
    }
    for (Operation<Message>& call : calls) ASSERT_TRUE(fails(std::move(call), Errc::too_large));
}

class StalledCaller : public RpcOverTcp {
protected:
    void SetUp() override {
        limits.max_bytes = mib;
        limits.stall_time = 40ms;
    }

    /// The server calls itself, since the client's worker is stalled.
    Result<Message> call_of_another() {
        return finish(rpc::Client(get(server_worker->connect(where))).call("echo", "room?"));
    }
};

TEST_F(StalledCaller, LosesACallWhoseRequestItDoesNotSendOnlyWhenAnotherNeedsTheRoom) {
    serve_calls();
    Operation<Message> call = caller.call("echo", adopted(mib));
    // The workers are polled by hand, so that the client stops before it has sent any of the request.
    for (const auto end = now() + patience; service->stats().bytes < mib && now() < end;
         server_worker->poll())
        client_worker->poll();
    stall(client_worker);
    get(server_worker->sleep(4 * limits.stall_time));
    EXPECT_EQ(service->stats().bytes, mib);

    until([&] { return static_cast<bool>(call_of_another()); });
    until([&] { return server_worker->stats().bytes_allocated == 0; });
    resume();
    EXPECT_TRUE(fails(std::move(call), {Errc::timed_out, "ServerOptions::stall_time"}));
    EXPECT_TRUE(still_answers());
}

TEST_F(StalledCaller, LosesAReplyThatItDoesNotRead) {
    serve_calls();
    Connection to_caller;
    const auto large = [](Connection* seen, rpc::Request request) -> Task<rpc::Reply> {
        *seen = request.connection;
        co_return adopted(mib);
    };
    service->add("large", std::bind_front(large, &to_caller));
    Operation<Message> call = caller.call("large");
    client_worker->poll();
    stall(client_worker);
    until([&] { return service->stats().bytes == mib; });
    // The socket takes these, which is no sign of life.
    for (int ticks = 0; !call_of_another(); ++ticks) {
        ASSERT_LT(ticks, 500);
        get(to_caller.send("tick"));
        get(server_worker->sleep(limits.stall_time / 8));
    }
    resume();
    EXPECT_TRUE(fails(std::move(call), {Errc::closed, Effect::unknown}));
    EXPECT_TRUE(still_answers());
}

TEST_F(StalledCaller, KeepsACallThatWaitsOnlyForItsHandler) {
    serve_calls();
    Operation<Message> call = caller.call("hold", adopted(mib));
    until_held(1);
    // Messages that the caller leaves unread have nothing to do with its call.
    const std::array unread{held[0].request->connection.send(adopted(5 * mib)),
                            held[0].request->connection.send(adopted(mib))};
    until([&] { return held[0].request->connection.counters().messages_sent == 1; });
    stall(client_worker);
    get(server_worker->sleep(4 * limits.stall_time));
    EXPECT_TRUE(failed(call_of_another(), Errc::queue_full));
    resume();
    held[0].proceed.set();
    EXPECT_EQ(get(std::move(call)).size(), mib);
}

}  // namespace
}  // namespace belay::test
