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

}  // namespace
}  // namespace belay::fuzz
