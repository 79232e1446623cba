#include "transport/rail_set.hpp"

#include "connection/host.hpp"
#include "manual_rail.hpp"

#include <gtest/gtest.h>

namespace belay::detail {
namespace {

using Order = RailTraits::Order;

class RailSetTest : public testing::Test, RailEvents {
protected:
    ~RailSetTest() override {
        rails.reset();
        host->close();
    }

    void start(RailTraits traits) {
        rails.reset();
        rail.emplace(traits);
        rails.emplace(*host, &*rail, static_cast<RailEvents&>(*this));
        retired.clear();
    }

    bool post(Verb verb, std::size_t offset, std::size_t size = 8, const RemoteKey* through = nullptr) {
        const Extent extent{{}, offset, size};
        if (rails->post({verb, through != nullptr ? through : &key, nullptr, {&extent, 1}}) !=
            Posted::pending)
            return false;
        rails->add(rails->next(), {}, nullptr);
        return true;
    }

    void on_rail_progress() noexcept override {
        for (; rails->oldest().status != Completion::pending; rails->retire())
            retired.push_back(rails->oldest());
    }

    Ref<Host> host{new Host({})};
    RemoteKey key{4096, true};
    std::optional<ManualRail> rail;
    std::optional<RailSet> rails;
    std::vector<Completion> retired;
};

TEST_F(RailSetTest, RequestsRetireInTheOrderPostedWithTheirOwnResults) {
    start({.max_requests = 4});
    for (const Verb verb : {Verb::read, Verb::fetch_add, Verb::read}) ASSERT_TRUE(post(verb, 0));
    rail->complete(2, Completion::failed);
    rail->complete(1, Completion::succeeded, 41);
    EXPECT_TRUE(retired.empty());
    rail->complete(0);
    ASSERT_EQ(retired.size(), 3U);
    EXPECT_EQ(retired[0].status, Completion::succeeded);
    EXPECT_EQ(retired[1].previous, 41U);
    EXPECT_EQ(retired[2].status, Completion::failed);
    EXPECT_TRUE(rails->idle());
}

TEST_F(RailSetTest, BoundsTheRequestsInFlightOverManyLapsOfItsRing) {
    start({.max_requests = 3});
    for (std::size_t index = 0; index < 3; ++index) ASSERT_TRUE(post(Verb::read, 0));
    for (std::size_t index = 0; index < 20; ++index) {
        EXPECT_FALSE(post(Verb::read, 0));
        rail->complete(index);
        EXPECT_TRUE(post(Verb::read, 0));
    }
}

TEST_F(RailSetTest, BoundsTheBytesInFlight) {
    start({.max_requests = 64});
    while (post(Verb::read, 0, max_bytes_in_flight / 4)) ASSERT_LE(rail->requests.size(), 4U);
    EXPECT_EQ(rail->requests.size(), 4U);
    rail->complete(0);
    EXPECT_TRUE(post(Verb::read, 0));
}

TEST_F(RailSetTest, AWriteWaitsOnlyForAnEarlierOneToTheSameBytesThatItCouldOvertake) {
    const RemoteKey overlapping_lease(4100, true);
    for (const Order order : {Order::none, Order::writes, Order::writes_and_atomics}) {
        start({.max_requests = 8, .order = order});
        EXPECT_TRUE(post(Verb::write, 0));
        EXPECT_TRUE(post(Verb::write, 8));
        EXPECT_TRUE(post(Verb::read, 0));
        EXPECT_EQ(post(Verb::write, 8, 8, &overlapping_lease), order != Order::none);
        EXPECT_EQ(post(Verb::fetch_add, 0), order == Order::writes_and_atomics);
        rail->complete(0);
        rail->complete(1);
        EXPECT_TRUE(post(Verb::write, 8, 8, &overlapping_lease));
    }
}

TEST_F(RailSetTest, NativeAndCheckedWritesDoNotOvertakeEachOther) {
    for (const bool frames_overtake : {false, true}) {
        start({.max_requests = 8, .frames_overtake = frames_overtake});
        ASSERT_TRUE(rails->begin_checked_write());
        EXPECT_FALSE(post(Verb::write, 0));
        EXPECT_FALSE(post(Verb::fetch_add, 0));
        rails->end_checked_write();
        EXPECT_TRUE(post(Verb::write, 0));
        EXPECT_EQ(rails->begin_checked_write(), !frames_overtake);
    }
}

TEST_F(RailSetTest, FailsWhatIsLeftOnlyOnceTheRailHasQuiesced) {
    start({.max_requests = 8});
    ASSERT_TRUE(post(Verb::read, 0) && post(Verb::read, 0));
    rail->complete(1);
    rail->can_stop = false;
    rails->quiesce();
    const Operation<void> some_retries = host->sleep(std::chrono::milliseconds(2));
    host->run_until_ready(*Internals::state(some_retries));
    EXPECT_FALSE(rails->quiesced());
    EXPECT_TRUE(retired.empty());

    rail->can_stop = true;
    while (!rails->quiesced()) host->poll();
    ASSERT_EQ(retired.size(), 2U);
    EXPECT_EQ(retired[0].status, Completion::failed);
    EXPECT_EQ(retired[1].status, Completion::succeeded);
}

}  // namespace
}  // namespace belay::detail
