// What a peer can make pile up only over a long time, which short inputs do not show.
#include "connection/fake_link.hpp"
#include "connection/session.hpp"

#include <belay/worker.hpp>

#include <gtest/gtest.h>

namespace belay::fuzz {
namespace {

using namespace detail;
using namespace std::chrono_literals;

TEST(Growth, ReclaimsOfAPeerThatDoesNotReadAreAnsweredTogether) {
    const Ledger ledger;
    FakeTransport transport(Flavour::checked, ledger);
    std::size_t frames = 0;
    std::uint64_t waived = 0;
    transport.on_sent = [&](View head) {
        ++frames;
        waived += wire::parse<wire::Credit>(head).amount;
    };
    const Ref<Host> host(new Host({}));
    const Connection connection = Session::start(*host, transport.make_link(), {}, {0, 0});

    constexpr std::uint64_t rounds = 1000;
    transport.set_room(0);
    for (std::uint64_t total = 1; total <= rounds; ++total) {
        transport.deliver(bytes_of(wire::Credit{.kind = wire::Kind::credit, .amount = total}));
        transport.deliver(bytes_of(wire::Credit{.kind = wire::Kind::reclaim}));
    }
    transport.set_room(SIZE_MAX);
    EXPECT_LE(frames, 2U);
    EXPECT_EQ(waived, rounds);
    host->close();
}

template <class T>
Result<T> run_both(Worker& first, Worker& second, Operation<T> operation) {
    operation = std::move(operation).timeout(60s);
    while (!operation.ready()) {
        first.poll();
        second.poll();
    }
    return std::move(operation).take();
}

TEST(Growth, ConnectionsThatEndedUnacceptedCountAgainstTheLimit) {
    Worker server({.max_connections = 2});
    Worker client;
    Listener listener = server.listen("tcp://127.0.0.1:0");
    const auto visit = [&]() -> Result<void> {
        Result<Connection> connection = run_both(server, client, client.connect(listener.address()));
        if (!connection) return connection.error();
        Result<void> closed = run_both(server, client, connection->close());
        const auto deadline = Clock::now() + 60s;
        while (server.stats().connections > 0 && Clock::now() < deadline) server.poll();
        return closed;
    };
    ASSERT_TRUE(visit());
    ASSERT_TRUE(visit());
    EXPECT_EQ(visit().error().code(), Errc::refused);

    static_cast<void>(listener.accept());  // which puts it back
    EXPECT_EQ(visit().error().code(), Errc::refused);
    server.run(listener.accept());
    EXPECT_TRUE(visit());
}

}  // namespace
}  // namespace belay::fuzz
