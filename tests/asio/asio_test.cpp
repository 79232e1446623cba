// Each of these hangs on a lost wake-up, as nothing but the io_context polls the workers.
#include "support/fixture.hpp"

#include <belay/asio.hpp>

#ifdef BELAY_USE_BOOST_ASIO
#include <boost/asio/bind_executor.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/use_future.hpp>
#ifdef BELAY_ASIO_HAS_CANCELLATION
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#endif
#else
#include <asio/bind_executor.hpp>
#include <asio/co_spawn.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/use_future.hpp>
#ifdef BELAY_ASIO_HAS_CANCELLATION
#include <asio/bind_cancellation_slot.hpp>
#include <asio/experimental/awaitable_operators.hpp>
#endif
#endif

#include <thread>

namespace belay::test {
namespace {

namespace net = BELAY_ASIO_NAMESPACE;
using net::use_awaitable;

/// A callback that keeps its result.
template <class T>
struct Keep {
    void operator()(Result<T> result) const { kept->emplace(std::move(result)); }
    std::optional<Result<T>>* kept;
};

template <class T>
Keep<T> into(std::optional<Result<T>>& result) {
    return {&result};
}

/// Both workers under one io_context.
class Driven : public Fixture {
public:
    explicit Driven(Variant variant = {"tcp", "tcp"}) : Fixture(std::move(variant)) {}

protected:
    void SetUp() override {
        connect();
        io.emplace();
        client_driver.emplace(*io, *client_worker);
        server_driver.emplace(*io, *server_worker);
    }

    /// Returns how many handlers ran.
    std::size_t run() {
        io->restart();
        const std::size_t handlers = io->run_for(patience);
        EXPECT_TRUE(io->stopped()) << "it never ran out of work";
        return handlers;
    }
    void spawn(net::awaitable<void> coroutine) {
        net::co_spawn(*io, std::move(coroutine), [](const std::exception_ptr& exception) {
            if (exception) std::rethrow_exception(exception);
        });
    }

    std::optional<net::io_context> io;
    std::optional<AsioDriver> client_driver, server_driver;
    std::optional<Result<Message>> received;
};

class DrivenOn : public testing::WithParamInterface<Variant>, public Driven {
public:
    DrivenOn() : Driven(GetParam()) {}
};
BELAY_ON_EVERY_VARIANT(DrivenOn);

net::awaitable<void> write_and_close(AsioDriver& driver, Worker& worker, Connection server) {
    const RemoteRegion region = co_await driver.async(server.request_region(mib), use_awaitable);
    co_await driver.async(worker.sleep(3ms), use_awaitable);  // for both ends to fall asleep
    co_await driver.async(server.write(patterned(worker, mib, 1), region), use_awaitable);
    co_await driver.async(server.hand_back(region), use_awaitable);
    co_await driver.async(server.close(), use_awaitable);
    try {
        co_await driver.async(server.receive(), use_awaitable);
        ADD_FAILURE() << "it did not throw";
    } catch (const Exception& exception) {
        EXPECT_TRUE(is_error(&exception.error(), Errc::closed));
    }
}

// No handler waits on the server's worker, which has to serve the client all the same.
TEST_P(DrivenOn, ACoroutineGetsValuesAndExceptions) {
    spawn(write_and_close(*client_driver, *client_worker, client));
    run();
    EXPECT_TRUE(has_pattern(get(server.receive_buffer()).bytes(), mib, 1));
}

TEST_P(DrivenOn, AnIdleWorkerDoesNotSpin) {
    run();
    server_driver->async_result(server.receive().timeout(100ms), into(received));
    EXPECT_LT(run(), variant.transport == "ofi" ? 500U : 30U);  // libfabric has to be looked at on a timer
    EXPECT_TRUE(failed(received.value(), Errc::timed_out));
}

TEST_F(Driven, RunReturnsWithoutWorkAndResumesWithMore) {
    for (const std::string_view text : {"one", "two"}) {
        run();
        get(client.send(text));
        server_driver->async_result(server.receive(), into(received));
        run();
        EXPECT_EQ(received.value()->text(), text);
    }
}

TEST_F(Driven, TheWorkerMayBeRunDirectlyInBetween) {
    run();
    server_worker->run(server_worker->sleep(1ms));
    std::optional<Result<void>> slept;
    server_driver->async_result(server_worker->sleep(1ms), into(slept));
    run();
    EXPECT_TRUE(slept.value());
}

Task<> keep_busy(Worker& worker, const bool& stop, int& turns) {
    for (; !stop && turns < 100'000; ++turns) co_await worker.sleep(0s);
}

TEST_F(Driven, ABusyWorkerDoesNotStarveOtherHandlers) {
    bool stop = false;
    int turns = 0;
    const Operation<void> busy = server_worker->spawn(keep_busy(*server_worker, stop, turns));
    net::steady_timer timer(*io);
    io->run_one();
    timer.expires_at(Clock::time_point::min());
    timer.async_wait([&](const auto& /*error*/) { net::post(*io, [&] { stop = true; }); });
    run();
    EXPECT_TRUE(busy.ready());
    EXPECT_LT(turns, 1000);
}

TEST_F(Driven, AHandlerIsNeverCalledInlineAndItsExceptionLeavesRun) {
    server_driver->async_result(Operation<Message>(), into(received));
    EXPECT_FALSE(received);
    server_driver->async(server_worker->sleep(1ms),
                         [](const std::exception_ptr&) { throw std::range_error(""); });
    EXPECT_THROW(run(), std::range_error);
    EXPECT_TRUE(failed(received.value(), {Errc::invalid_argument, "empty"}));
}

TEST_F(Driven, AFutureIsWaitedForOnAnotherThread) {
    std::future<Message> message = server_driver->async(server.receive(), net::use_future);
    std::future<void> refused = client_driver->async(client.send(Buffer()), net::use_future);
    client.send("hello").detach();
    const std::jthread waiter([&] {
        const Message hello = message.get();
        EXPECT_EQ(hello.text(), "hello");
    });
    run();
    EXPECT_TRUE(throws([&] { refused.get(); }, Errc::invalid_argument));
}

TEST_F(Driven, AHandlerRunsOnItsOwnExecutorWhichWaitsForIt) {
    net::io_context other;
    server_driver->async_result(server.receive(), net::bind_executor(other, into(received)));
    other.poll();
    EXPECT_FALSE(other.stopped());
    client.send("hello").detach();
    run();
    EXPECT_FALSE(received);
    other.run();
    EXPECT_EQ(received.value()->text(), "hello");
}

TEST_F(Driven, DestroyingTheDriverCancelsItsOperations) {
    server_driver->async_result(server.receive(), into(received));
    io->poll();
    server_driver.reset();
    run();
    EXPECT_TRUE(failed(received.value(), Errc::cancelled));
    EXPECT_TRUE(still_connected());
}

TEST_F(Driven, DestroyingTheWorkerFirstCompletesItsHandlers) {
    std::optional<Result<void>> slept;
    client_driver->async_result(client_worker->sleep(patience), into(slept));
    io->poll();
    server.abort();  // so that the close has nobody to wait for
    net::post(*io, [this] { client_worker.reset(); });
    run();
    EXPECT_TRUE(failed(slept.value(), Errc::cancelled));
    client_driver->async_result(client.receive(), into(received));
    run();
    EXPECT_FALSE(received.value());
}

net::awaitable<void> own_a_driver(net::io_context& io, Worker& worker, Connection connection) {
    AsioDriver driver(io, worker);
    co_await driver.async(connection.receive(), use_awaitable);
    ADD_FAILURE() << "it was resumed";
}

TEST_F(Driven, DestroyingTheIoContextFirstLosesNoMessage) {
    client_driver.reset();
    spawn(own_a_driver(*io, *client_worker, client));
    io->poll();
    get(client.send("kept"));
    Operation<Message> ready = server.receive();
    until_ready(ready);
    server_driver->async_result(std::move(ready), into(received));
    server_driver->async_result(server.receive(), into(received));
    io.reset();
    EXPECT_FALSE(received);
    EXPECT_TRUE(throws([this] { server_driver->async_result(server.receive(), into(received)); },
                       {Errc::invalid_argument, "destroyed"}));
    EXPECT_EQ(receive_text(server), "kept");
    EXPECT_TRUE(still_connected());
}

constexpr std::uint64_t races = 200;

/// Each message is sent only when the receiver has lost a race, or just as it starts the next.
struct Racer {
    AsioDriver& driver;
    Connection sender, receiver;
    std::uint64_t sent = 0, taken = 0, lost_races = 0;

    void on_round(bool won) {
        lost_races += won ? 0 : 1;
        if (sent == taken && (!won || sent % 2 == 1)) sender.send("", Tag{sent++}).detach();
    }
};

net::awaitable<void> race_timeouts(Racer& racer) {
    for (std::uint64_t round = 0; racer.taken < races; ++round) {
        const Result<Message> message = co_await racer.driver.async_result(
            racer.receiver.receive().timeout(round % 8 * 10us), use_awaitable);
        if (message && message->tag() != racer.taken++) give_up("a message was lost");
        racer.on_round(message.has_value());
    }
}

TEST_F(Driven, ATimeoutLosesNoMessageThatRacesIt) {
    Racer racer{*server_driver, client, server};
    spawn(race_timeouts(racer));
    run();
    EXPECT_EQ(racer.taken, races);
    EXPECT_GE(racer.lost_races, races / 2);
}

#ifdef BELAY_ASIO_HAS_CANCELLATION

using namespace net::experimental::awaitable_operators;

TEST_F(Driven, ACancellationSignalCancelsUnlessItDemandsNoEffect) {
    net::cancellation_signal signal;
    server_driver->async_result(server.receive(), net::bind_cancellation_slot(signal.slot(), into(received)));
    signal.emit(net::cancellation_type::total);
    io->poll();
    EXPECT_FALSE(received);
    std::jthread([&signal] { signal.emit(net::cancellation_type::terminal); }).join();
    run();
    EXPECT_TRUE(failed(received.value(), Errc::cancelled));
    signal.emit(net::cancellation_type::terminal);
    EXPECT_TRUE(still_connected());
}

net::awaitable<void> race_timers(Racer& racer, net::io_context& io) {
    net::steady_timer timer(io);
    for (std::uint64_t round = 0; racer.taken < races; ++round) {
        Operation<Message> receive = racer.receiver.receive();
        timer.expires_after(round % 8 * 10us);
        const auto winner =
            co_await (timer.async_wait(use_awaitable) || racer.driver.async_ready(receive, use_awaitable));
        // Going by the winner drops messages that came with the timer, which must be given back.
        const bool won = winner.index() == 1;
        if (won && std::move(receive).take()->tag() != racer.taken++) give_up("a message was lost");
        racer.on_round(won);
    }
}

TEST_F(Driven, RacingReadinessAgainstATimerLosesNoMessage) {
    Racer racer{*server_driver, client, server};
    spawn(race_timers(racer, *io));
    run();
    EXPECT_EQ(racer.taken, races);
    EXPECT_GE(racer.lost_races, races / 2);
}

#endif

}  // namespace
}  // namespace belay::test
