// The loop's walks over its pollers, while those unlink, destroy and wake one another.
#include "runtime/loop.hpp"

#include <gtest/gtest.h>

#include <thread>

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

// Each turn of this loop has one thing to do, which takes two milliseconds.
struct SlowTurns : testing::Test, Poller {
    ~SlowTurns() override { loop->close(); }
    std::size_t poll() override {
        if (++turns == turn_to_start) loop->start_after(timer, std::chrono::milliseconds(5));
        if (loop->now() >= timer.deadline()) ++late_turns;
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        return 1;
    }
    bool arm() override { return false; }

    Ref<Loop> loop = make_ref<Loop>(Options{.polling = Polling::busy});
    Ref<Outcome<void>> expired;
    Timer timer{[this] { expired->succeed(); }};
    int turns = 0, turn_to_start = 0, late_turns = 0;
};

TEST_F(SlowTurns, ATimerIsAtMostOneTurnLateWheneverItWasStarted) {
    loop->wake(*this);
    for (turn_to_start = 1; turn_to_start <= 12; ++turn_to_start) {
        turns = late_turns = 0;
        expired = make_ref<Outcome<void>>(loop.get());
        loop->run_until_ready(*expired);
        EXPECT_LE(late_turns, 1) << "started in turn " << turn_to_start;
    }
}

}  // namespace
}  // namespace belay::detail
