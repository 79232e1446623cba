// The packets of ucx and ofi over TCP, which are large, and whose slots give their pages back.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

BELAY_SUITE(LargePackets);

TEST_P(LargePackets, NoneIsHarmedThoughTheirSlotsAreVacatedAtEveryTurn) {
    if (!variant.on_library() || variant.rdma) GTEST_SKIP() << "only a library's slots for TCP are vacated";
    set_both(&Options::pool_idle_time, Duration::zero());
    connect();
    const std::size_t size = variant.large() + 1;
    const Loan loan = share(server_worker->allocate(size), checked_lease);
    const Buffer copy = client_worker->allocate(size);
    for (std::size_t round = 0; round < 4; ++round) {
        Operation<void> against_the_write = server.send(patterned(*server_worker, size, round));
        get(client.write(patterned(*client_worker, size, round), loan.region));
        get(client.read(copy, loan.region));
        EXPECT_TRUE(has_pattern(copy.bytes(), size, round));
        const Message message = get(client.receive());
        EXPECT_TRUE(has_pattern(message.bytes(), size, round));
        get(std::move(against_the_write));
        // Not let_run(): the pool is trimmed too often for the workers to rest.
        get(client_worker->sleep(2ms));
    }
}

TEST_P(LargePackets, ASettingThatWouldHaveUcxAbortOnOneIsRefused) {
    if (variant.transport != "ucx") GTEST_SKIP() << "only UCX has such a setting";
    client_options.ucx.settings["UCX_TCP_RX_SEG_SIZE"] = "8k";
    listen();
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::invalid_argument, "RX_SEG_SIZE"}));
}

}  // namespace
}  // namespace belay::test
