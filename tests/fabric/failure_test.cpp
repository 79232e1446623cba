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

TEST_P(Failures, TheServicesOwnMemoryIsClosedToClients) {
    std::vector<std::byte> storage(kib);
    Rig other(GetParam());
    other.service().register_storage(storage);
    const Remote as_client = add({other.service().local_address(), 1, 0});  // its first key
    EXPECT_FALSE(finish(write(as_client, Blob(pattern(8, 1)))).outcome);
    EXPECT_FALSE(finish(read(as_client, Blob(8))).outcome);
    EXPECT_TRUE(filled_with(storage, 0));
}

}  // namespace
}  // namespace belay::fabric::test
