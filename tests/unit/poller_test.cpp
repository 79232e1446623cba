// The loop's walks over its pollers, while those unlink, destroy and wake one another.
#include "runtime/loop.hpp"

#include <gtest/gtest.h>

namespace belay::detail {
namespace {

struct ScriptedPoller final : Poller {
    std::size_t poll() override {
        ++polls;
        if (on_poll) std::exchange(on_poll, nullptr)();
        return 0;
    }
    bool arm() override {
        ++arms;
        if (on_arm) std::exchange(on_arm, nullptr)();
        return true;
    }

    std::function<void()> on_poll, on_arm;
    int polls = 0, arms = 0;
};

class Pollers : public testing::Test {
protected:
    Pollers() {
        for (Poller* poller : {&first, second.get(), &third}) loop->wake(*poller);
    }
    ~Pollers() override { loop->close(); }

    Ref<Loop> loop = make_ref<Loop>(Options{.polling = Polling::blocking});
    ScriptedPoller first, third;
    std::unique_ptr<ScriptedPoller> second = std::make_unique<ScriptedPoller>();
};

TEST_F(Pollers, ATurnPassesOverOneThatWasUnlinkedAheadOfIt) {
    first.on_poll = [this] {
        first.unlink();
        second->unlink();
    };
    loop->poll();
    EXPECT_EQ(second->polls, 0);
    EXPECT_EQ(third.polls, 1);
}

TEST_F(Pollers, ATurnPassesOverOneThatWasDestroyedAheadOfIt) {
    first.on_poll = [this] { second.reset(); };
    loop->poll();
    EXPECT_EQ(third.polls, 1);
}

TEST_F(Pollers, ParkingPassesOverOneThatWasUnlinkedAheadOfIt) {
    first.on_arm = [this] { second->unlink(); };
    const TimePoint deadline = loop->deadline_after(std::chrono::seconds(60));
    while (first.arms == 0 && loop->now() < deadline) loop->poll();
    EXPECT_EQ(second->arms, 0);
    EXPECT_EQ(third.arms, 1);
}

TEST_F(Pollers, ArmingPassesOverOneThatWasUnlinkedAheadOfIt) {
    first.on_arm = [this] { second->unlink(); };
    EXPECT_TRUE(loop->arm());
    EXPECT_EQ(second->arms, 0);
    EXPECT_EQ(third.arms, 1);
}

TEST_F(Pollers, TheLoopStaysAwakeForOneThatArmingAnotherWoke) {
    third.on_arm = [this] { loop->wake(first); };
    EXPECT_FALSE(loop->arm());
    loop->poll();
    EXPECT_EQ(first.polls, 1);
}

TEST_F(Pollers, TheLoopStaysAwakeForWorkThatArmingQueued) {
    Job job([] {});
    third.on_arm = [&] { loop->schedule(job); };
    EXPECT_FALSE(loop->arm());
}

}  // namespace
}  // namespace belay::detail
