// Clients that are dead, or advertise wrongly.
#include "fabric/rig.hpp"

#include <future>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;
using belay::test::filled_with;

class Failures : public OnEachProvider {};
BELAY_ON_EACH_PROVIDER(Failures);

TEST_P(Failures, AWrongKeyFailsOnlyThatClient) {
    const Buffer memory = adopted(4 * kib);
    const Remote careless = connect(memory), other = connect(adopted(4 * kib));
    Remote wrong = careless;
    wrong.memory.key ^= 0x55;

    for (const bool writing : {true, false}) {
        Transfer<Blob> bad = writing ? write(wrong, Blob(pattern(kib, 1))) : read(wrong, Blob(kib));
        EXPECT_TRUE(round_trip(other));
        const Completion<Blob> done = finish(std::move(bad));
        ASSERT_FALSE(done.outcome);
        EXPECT_EQ(done.outcome.error().effect(), Effect::unknown);
        EXPECT_TRUE(done.context);
    }
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
    if (on_verbs()) {  // which does not connect again by itself
        service().remove_peer(careless.id).wait();
        service().add_peer(careless.id, careless.memory.address);
    }
    EXPECT_TRUE(round_trip(careless));
}

TEST_P(Failures, ATargetRefusesWhatItDidNotExpose) {
    const Buffer memory = adopted(2 * kib);
    const Remote read_only = connect(memory.slice(0, kib), Access::read),
                 half = connect(memory.slice(0, kib));
    EXPECT_FALSE(finish(write(read_only, Blob(pattern(kib, 1)))).outcome);
    EXPECT_FALSE(finish(write(half.at(kib), Blob(pattern(8, 1)))).outcome);
    EXPECT_TRUE(filled_with(memory.bytes(), 0));
}

TEST_P(Failures, ATargetMayGoWithTransfersUnderWay) {
    std::weak_ptr<void> owner;
    std::optional<Target> target(std::in_place, options.endpoint);
    const Remote client = connect(target->expose(adopted(4 * mib, &owner)));
    std::vector<Transfer<Blob>> transfers;
    for (int i = 0; i < 4; ++i) {
        transfers.push_back(write(client, Blob(4 * mib), {.timeout = 500ms}));
        transfers.push_back(read(client, Blob(4 * mib), {.timeout = 500ms}));
    }
    ASSERT_TRUE(transfers.front().wait_for(patience));
    target.reset();
    EXPECT_TRUE(owner.expired());  // so a sanitizer sees any later access
    for (const Transfer<Blob>& transfer : transfers) EXPECT_TRUE(transfer.wait_for(patience));
    EXPECT_TRUE(round_trip(connect(adopted(4 * kib))));
}

TEST_P(Failures, AClientThatWasAlwaysDeadFailsItsWholeQueue) {
    options.peer_timeout = 300ms;
    PlainClient process(options.endpoint);
    const Remote dead = add(process.memory());
    process.kill();

    std::vector<Transfer<Blob>> transfers(100);
    for (Transfer<Blob>& transfer : transfers) transfer = write(dead, Blob(8));
    for (Transfer<Blob>& transfer : transfers) {
        const Completion<Blob> done = finish(std::move(transfer));
        EXPECT_TRUE(failed(done.outcome, Errc::peer_lost));
        EXPECT_TRUE(done.context);
    }
    EXPECT_EQ(service().remove_peer(dead.id).wait_for(patience), std::future_status::ready);
}

}  // namespace
}  // namespace belay::fabric::test
