#include "rpc/rig.hpp"

#include <atomic>
#include <set>
#include <thread>

namespace belay::test {
namespace {

using Shutdown = RpcOnEveryVariant;
BELAY_ON_EVERY_VARIANT(Shutdown);
using Server = RpcOverTcp;

TEST_P(Shutdown, FinishesCallsUnderWayAndRefusesNewOnes) {
    serve_calls();
    Operation<Message> under_way = caller.call("hold", patterned(*client_worker, mib, 1));
    until_held(1);
    Operation<void> stopped = service->shutdown();
    EXPECT_TRUE(fails(caller.call("echo"), {Errc::refused, Effect::none}));
    EXPECT_TRUE(fails(client_worker->connect(where), Errc::refused));
    EXPECT_FALSE(stopped.ready());

    held[0].proceed.set();
    get(std::move(stopped));
    const Message reply = get(std::move(under_way));
    EXPECT_TRUE(has_pattern(reply.bytes(), mib, 1));
    EXPECT_TRUE(service->shutdown().ready());
}

TEST_F(Server, CallThatCrossesAShutdownIsKnownNotToHaveRun) {
    serve_calls();
    EXPECT_TRUE(still_answers());
    Operation<void> stopped = service->shutdown();
    EXPECT_TRUE(fails(caller.call("hold"), {Errc::refused, Effect::none}));
    get(std::move(stopped));
    EXPECT_TRUE(has_failed(caller.call("hold"), {Errc::refused, "shut down"}));
    EXPECT_TRUE(held.empty());
}

TEST_F(Server, CallThatTimesOutAsItShutsDownIsNotSaidToHaveDoneNothing) {
    serve_calls();
    Operation<Message> call = caller.call("hold", "", {.timeout = 20ms});
    stall(client_worker);
    until([&] { return !held.empty() && held[0].request == nullptr; });
    Operation<void> stopped = service->shutdown();
    resume();
    EXPECT_TRUE(fails(std::move(call), {Errc::timed_out, Effect::unknown}));
    get(std::move(stopped));
}

TEST_F(Server, DestroyingItCancelsHandlersAndTellsTheirCallers) {
    serve_calls();
    Operation<Message> call = caller.call("hold");
    until_held(1);
    const Connection kept_open = held[0].request->connection;
    EXPECT_TRUE(fails(service->shutdown().timeout(1ms), Errc::timed_out));
    EXPECT_NE(held[0].request, nullptr);
    service.reset();
    EXPECT_EQ(held[0].request, nullptr);
    EXPECT_TRUE(fails(std::move(call), {Errc::closed, Effect::unknown}));
}

Task<rpc::Reply> shut_down(rpc::Server& server) {
    server.shutdown().detach();
    co_return "going";
}

Task<rpc::Reply> destroy(std::optional<rpc::Server>& server) {
    server.reset();
    co_return "gone";
}

TEST_F(Server, HandlerMayShutItDown) {
    serve_calls();
    service->add("stop", [this](rpc::Request) { return shut_down(*service); });
    EXPECT_EQ(text_of(caller.call("stop")), "going");
    until([&] { return service->stats().connections == 0; });
}

TEST_F(Server, HandlerMayDestroyIt) {
    serve_calls();
    service->add("destroy", [this](rpc::Request) { return destroy(service); });
    EXPECT_TRUE(fails(caller.call("destroy"), {Errc::closed, Effect::unknown}));
}

TEST_F(Server, BadArgumentsAreNamed) {
    serve_calls();
    const rpc::Handler handler = [this](rpc::Request) { return shut_down(*service); };
    EXPECT_TRUE(throws([&] { service->add("echo", handler); }, {Errc::invalid_argument, "one of that name"}));
    EXPECT_TRUE(throws([&] { service->add("", handler); }, {Errc::invalid_argument, "1 to 255"}));
    EXPECT_TRUE(throws([&] { service->add("none", {}); }, {Errc::invalid_argument, "handler is empty"}));
    EXPECT_TRUE(throws([&] { service->serve(Listener()); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { service->serve(client_worker->listen(address())); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { service->serve(caller.connection()); }, Errc::invalid_argument));
    EXPECT_TRUE(throws([&] { rpc::Server(*server_worker, {.max_calls = 0}); }, Errc::invalid_argument));
    get(service->shutdown());
    EXPECT_TRUE(throws([&] { service->serve(server_worker->listen(address())); }, Errc::closed));
}

Task<rpc::Reply> name_thread(rpc::Request /*request*/) {
    co_return std::to_string(std::hash<std::thread::id>()(std::this_thread::get_id()));
}

Task<rpc::Reply> nap(Worker& worker, std::atomic<bool>& started, Duration length) {
    started = true;
    co_await worker.sleep(length);
    co_return "rested";
}

using ServerGroup = RpcOverTcp;

TEST_F(ServerGroup, SpreadsConnectionsOverItsThreads) {
    start();
    const rpc::ServerGroup group(
        "127.0.0.1:0", [](Worker&, rpc::Server& server) { server.add("who", name_thread); }, {.threads = 3});
    where = group.address();
    std::set<std::string> threads;
    for (int tries = 0; tries < 200 && threads.size() < 3; ++tries)
        threads.insert(text_of(new_caller().call("who")));
    EXPECT_EQ(threads.size(), group.size());
    wind_down();
}

TEST_F(ServerGroup, SumsItsThreadsFiguresAlsoForAHandlerAndAfterItStops) {
    start();
    std::atomic<const rpc::ServerGroup*> running = nullptr;
    const auto count = [](const rpc::ServerGroup* own, Worker& worker) -> Task<rpc::Reply> {
        EXPECT_TRUE(throws([own] { own->stats(); }, Errc::invalid_argument));
        const rpc::ServerGroupStats sum = co_await own->stats(worker);
        co_return std::to_string(sum.servers.answered);
    };
    const auto setup = [&](Worker& worker, rpc::Server& server) {
        server.add("count", [&](rpc::Request) { return count(running, worker); });
    };
    rpc::ServerGroup group(address(), setup, {.threads = 3});
    running = &group;
    where = group.address();
    for (int calls = 0; calls < 12; ++calls)
        EXPECT_EQ(text_of(new_caller().call("count")), std::to_string(calls));
    EXPECT_EQ(group.stats().workers.totals.messages_received, 12U);
    wind_down();
    group.stop();
    EXPECT_EQ(group.stats().servers.answered, 12U);
}

TEST_F(ServerGroup, ScreensTheClientsOfAChannel) {
    start();
    const auto screen = [](const Applicant& applicant) -> Task<Result<void>> {
        if (applicant.greeting != "friend") co_return Error(Errc::unauthorized);
        co_return {};
    };
    const rpc::ServerGroup group(address(),
                                 [](Worker&, rpc::Server& server) { server.add("who", name_thread); },
                                 {.threads = 2, .screen = screen});
    EXPECT_TRUE(fails(rpc::Channel(*client_worker, group.address()).call("who"), Errc::unauthorized));
    get(rpc::Channel(*client_worker, group.address(), {.greeting = "friend"}).call("who"));
    wind_down();
}

TEST_F(ServerGroup, ASecondOneOnItsPortIsRefused) {
    const auto setup = [](Worker&, rpc::Server& server) { server.add("who", name_thread); };
    const rpc::ServerGroup group(address(), setup, {.threads = 2});
    EXPECT_TRUE(throws([&] { rpc::ServerGroup(group.address(), setup); }, {Errc::refused, "in use"}));
}

TEST_F(ServerGroup, StopWaitsForCallsUntilTheGraceRunsOut) {
    start();
    for (const bool in_time : {true, false}) {
        std::atomic<bool> started = false;
        const auto setup = [&](Worker& worker, rpc::Server& server) {
            server.add("nap",
                       [&](rpc::Request) { return nap(worker, started, in_time ? Duration(30ms) : 1h); });
        };
        rpc::ServerGroup group(address(), setup, {.threads = 2, .grace = in_time ? patience : 10ms});
        where = group.address();
        Operation<Message> call = new_caller().call("nap");
        until([&] { return started.load(); });

        std::atomic<int> graceful = -1;
        const std::jthread stopper([&] { graceful = group.stop() ? 1 : 0; });
        EXPECT_EQ(static_cast<bool>(finish(std::move(call))), in_time);
        until([&] { return graceful >= 0; });
        EXPECT_EQ(graceful == 1, in_time);
    }
}

TEST_F(ServerGroup, ForkedChildMayDropIt) {
    std::optional<rpc::ServerGroup> group(
        std::in_place, address(), [](Worker&, rpc::Server& server) { server.add("who", name_thread); });
    const Process child([&] { group.reset(); });
    start();
    EXPECT_EQ(exit_status(child), 0);
    where = group->address();
    get(new_caller().call("who"));
    wind_down();
}

TEST_F(ServerGroup, FailureToStartIsThrownToItsMaker) {
    int threads = 0;
    const auto second_fails = [&threads](Worker&, rpc::Server&) {
        if (++threads == 2) throw Exception(Error(Errc::out_of_memory, "no room for a cache"));
    };
    EXPECT_TRUE(
        throws([&] { rpc::ServerGroup(address(), second_fails, {.threads = 3}); }, Errc::out_of_memory));
    EXPECT_EQ(threads, 2);
    EXPECT_TRUE(throws([&] { rpc::ServerGroup("no port", second_fails); }, Errc::invalid_argument));
}

}  // namespace
}  // namespace belay::test
