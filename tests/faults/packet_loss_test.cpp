// A RoCE network loses the last packets of a burst, which no later packet shows to be missing.

#include "faults/network.hpp"
#include "faults/peer.hpp"

namespace belay::test {
namespace {

class PacketLoss : public Faults {
protected:
    void SetUp() override {
        if (variant.transport != "verbs" || !variant.native()) GTEST_SKIP() << "these are about native verbs";
        links_ = cuttable_links();
        if (links_.empty()) GTEST_SKIP() << "BELAY_TEST_CUTTABLE names no devices whose links may be cut";
        client_options.verbs.device = links_.front().device;
        server_options.verbs.device = links_.back().device;
        // The device's own timer then comes long after the grace. Seven retries are endless on Soft-RoCE.
        set_both(&Options::peer_timeout, 100s);
        set_both(&Options::revoke_grace, 3s);
        client_options.verbs.retry_count = server_options.verbs.retry_count = 6;
    }

    /// Loses whatever `action` sends at once.
    void losing(const std::function<void()>& action) {
        let_run(300ms);
        ASSERT_TRUE(set_cut(links_, true));
        action();
        get(client_worker->sleep(20ms));
        ASSERT_TRUE(set_cut(links_, false));
    }

private:
    std::vector<DeviceLink> links_;
};
BELAY_ON_EVERY_VARIANT(PacketLoss);

TEST_P(PacketLoss, ALostRecallIsRepeatedBeforeTheFenceIsForced) {
    connect();
    Loan loan = share(server_worker->allocate(64));
    Operation<void> revoking;
    losing([&] { revoking = loan.lease.revoke(); });
    get(std::move(revoking));
    EXPECT_TRUE(fails(client.write(client_worker->allocate(64), loan.region), Errc::revoked));
    EXPECT_TRUE(still_connected());
}

TEST_P(PacketLoss, ALostWriteIsRepeatedBeforeARecallThatFollowsItIsForced) {
    connect();
    const Buffer memory = server_worker->allocate(64);
    Loan loan = share(memory);
    Operation<void> writing;
    losing([&] { writing = client.write(patterned(*client_worker, 64, 1), loan.region); });
    get(loan.lease.revoke());
    get(std::move(writing));
    EXPECT_TRUE(has_pattern(memory.bytes(), 64, 1));
    EXPECT_TRUE(still_connected());
}

}  // namespace
}  // namespace belay::test
