#include "rpc/rig.hpp"

namespace belay::test {
namespace {

class Channels : public RpcOnEveryVariant {
protected:
    void TearDown() override {
        channel = {};
        RpcOnEveryVariant::TearDown();
    }

    void open_channel() {
        serve_calls();
        caller = {};
        channel = rpc::Channel(*client_worker, where, settings);
    }
    /// Starts a server that only echoes, where the last one was.
    void restart_server() {
        service.emplace(*server_worker);
        service->add("echo",
                     [](rpc::Request request) -> Task<rpc::Reply> { co_return std::move(request.body); });
        service->serve(server_worker->listen(where));
    }

    rpc::ChannelOptions settings{.max_attempts = 10'000, .first_backoff = 1ms, .longest_backoff = 4ms};
    rpc::Channel channel;
};
BELAY_ON_EVERY_VARIANT(Channels);

TEST_P(Channels, ConnectOnDemandAndOutlastARestart) {
    open_channel();
    EXPECT_FALSE(channel.connection());
    std::array calls{channel.call("echo", "one"), channel.call("echo", "two")};
    EXPECT_EQ(text_of(std::move(calls[1])), "two");
    EXPECT_EQ(text_of(std::move(calls[0])), "one");
    until([&] { return service->stats().connections == 1; });
    const Connection first = channel.connection();

    get(service->shutdown());
    Operation<rpc::Response> call = channel.borrow("echo", patterned(*client_worker, 100 * kib, 1));
    get(client_worker->sleep(20ms));
    EXPECT_FALSE(call.ready());
    restart_server();
    const rpc::Response response = get(std::move(call));
    EXPECT_TRUE(has_pattern(response.body.bytes(), 100 * kib, 1));
    EXPECT_FALSE(channel.connection() == first);
}

TEST_P(Channels, NeverRepeatACallThatMayHaveRun) {
    open_channel();
    Operation<Message> call = channel.call("hold");
    until_held(1);
    Connection(held[0].request->connection).abort();
    EXPECT_TRUE(fails(std::move(call), {Errc::peer_lost, Effect::unknown}));
    EXPECT_EQ(text_of(channel.call("echo", "again")), "again");
    EXPECT_EQ(held.size(), 1U);
}

TEST_P(Channels, RepeatACallThatFoundTheServerFullWithItsAttachments) {
    limits.max_calls = 1;
    open_channel();
    Operation<Message> first = channel.call("hold");
    until_held(1);
    const Buffer pool = client_worker->allocate(8 * kib);
    {
        const std::vector<Range> pages{{4 * kib, kib}};
        const std::array lent{rpc::Attachment(pool, pages, {})};
        channel.call("hold", "", {.lend = lent}).detach();
    }
    Operation<void> settled = client_worker->settled(pool);
    until([&] { return service->stats().refused >= 3; });
    EXPECT_TRUE(pool.slice(4 * kib, 1).busy());
    EXPECT_FALSE(settled.ready());

    held[0].proceed.set();
    until_held(2);
    get(held[1].request->connection.write(patterned(*server_worker, kib, 1), held[1].request->regions.at(0)));
    held[1].proceed.set();
    get(std::move(settled));
    EXPECT_TRUE(has_pattern(pool.bytes().subspan(4 * kib, kib), kib, 1));
}

TEST_P(Channels, DoNotRepeatWhatWouldFailAgain) {
    open_channel();
    int runs = 0;
    const auto deny = [](int* count, rpc::Request) -> Task<rpc::Reply> {
        ++*count;
        co_return Error(Errc::refused, "not for you").with_application_code(403);
    };
    service->add("deny", std::bind_front(deny, &runs));
    EXPECT_EQ(finish(channel.call("deny")).error().application_code(), 403U);
    EXPECT_EQ(runs, 1);
    EXPECT_TRUE(fails(channel.call("nonesuch"), Errc::unsupported));
    EXPECT_EQ(service->stats().refused, 1U);
    EXPECT_TRUE(
        fails(rpc::Channel(*client_worker, "no port", settings).call("echo"), Errc::invalid_argument));
}

TEST_P(Channels, GiveUpAfterTheirAttemptsOrTheirTimeout) {
    limits.max_calls = 1;
    settings.max_attempts = 3;
    open_channel();
    Operation<Message> first = channel.call("hold");
    until_held(1);
    EXPECT_TRUE(fails(channel.call("echo"), {Errc::queue_full, Effect::none}));
    EXPECT_EQ(service->stats().refused, 3U);

    first.cancel();
    EXPECT_TRUE(has_failed(std::move(first), {Errc::cancelled, Effect::unknown}));
    until([&] { return held[0].request == nullptr; });
    get(service->shutdown());
    rpc::Channel patient(*client_worker, where, {.first_backoff = 1h, .longest_backoff = 1h});
    const Result<Message> late = finish(patient.call("echo", "", {.timeout = stretched(200ms)}));
    EXPECT_TRUE(failed(late, {Errc::timed_out, Effect::none}));
    EXPECT_TRUE(failed(late, {Errc::timed_out, "nobody is listening"}));
}

TEST_P(Channels, F7TakeAStalledServerForLostButNotASlowHandler) {
    client_options.stall_timeout = stretched(120ms);
    open_channel();
    Operation<Message> call = channel.call("hold");
    until_held(1);
    get(client_worker->sleep(client_options.stall_timeout * 3 / 2));
    EXPECT_FALSE(call.ready());
    stall(server_worker);
    EXPECT_TRUE(fails(std::move(call), {Errc::peer_lost, "stall_timeout"}));
    resume();
    EXPECT_EQ(text_of(channel.call("echo", "again")), "again");
}

using Channel = RpcOverTcp;

TEST_F(Channel, MistakesAreNamedAndItsHandlesOutliveTheirWorker) {
    start();
    EXPECT_TRUE(throws([&] { rpc::Channel(*client_worker, address(1), {.max_attempts = 0}); },
                       {Errc::invalid_argument, "max_attempts"}));
    EXPECT_TRUE(throws([&] { rpc::Channel(*client_worker, address(1), {.first_backoff = 1h}); },
                       {Errc::invalid_argument, "first_backoff"}));
    EXPECT_TRUE(has_failed(rpc::Channel().call("echo"), Errc::invalid_argument));

    listen();
    rpc::Channel channel(*client_worker, listener.address());
    Operation<Message> call = channel.call("echo");
    client_worker.reset();
    EXPECT_TRUE(has_failed(std::move(call), {Errc::cancelled, Effect::none}));
    EXPECT_TRUE(has_failed(channel.call("echo"), Errc::closed));
}

}  // namespace
}  // namespace belay::test
