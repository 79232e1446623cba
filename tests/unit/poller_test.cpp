// The loop's walks over its pollers, while those unlink, destroy and wake one another.
#include "runtime/loop.hpp"

#include <belay/buffer.hpp>
#include <belay/operation.hpp>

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

// A coroutine awaits one answer after another, and each comes at the third poll.
struct QuickAnswers : testing::Test, Poller {
    QuickAnswers() { loop->wake(*this); }
    ~QuickAnswers() override { loop->close(); }
    std::size_t poll() override {
        if (!answer || ++polls % 3 != 0) return 0;
        if (on_answer) on_answer();
        std::exchange(answer, {})->succeed();
        return 1;
    }
    bool arm() override { return false; }

    Task<> ask(std::function<bool()> again) {
        while (again()) {
            answer = make_ref<Outcome<void>>(loop.get());
            co_await Operation<void>(answer);
            ++answers;
        }
    }
    void run(std::function<bool()> again) {
        Operation<void> asking = loop->spawn(ask(std::move(again)));
        loop->run_until_ready(*Internals::state(asking));
    }

    Ref<Loop> loop = make_ref<Loop>(Options{.polling = Polling::busy});
    Ref<Outcome<void>> answer;
    std::function<void()> on_answer;
    int polls = 0, answers = 0;
};

TEST_F(QuickAnswers, WorkThatBecomesReadyMeanwhileRunsBeforeTheCoroutineGoesOn) {
    int runs = 0;
    Job job([&runs] { ++runs; });
    on_answer = [&] {
        if (answers % 7 == 0) loop->schedule(job);
    };
    run([&] {
        EXPECT_EQ(runs, (answers + 6) / 7);
        return answers < 500;
    });
}

TEST_F(QuickAnswers, AnOwnerIsReleasedBeforeTheCoroutineGoesOn) {
    std::weak_ptr<int> watched;
    on_answer = [&] {
        if (answers % 7 != 0) return;
        auto owner = std::make_shared<int>();
        watched = owner;
        loop->discard(Buffer::adopt({}, std::move(owner)));
    };
    run([&] {
        EXPECT_TRUE(watched.expired());
        return answers < 500;
    });
}

TEST_F(QuickAnswers, ASpawnedTaskGivesBackControlAtItsFirstWait) {
    const auto child = [](Operation<void> awaited) -> Task<> { co_await awaited; };
    run([&] {
        const int before = polls;
        answer = make_ref<Outcome<void>>(loop.get());
        EXPECT_FALSE(loop->spawn(child(Operation<void>(answer))).ready());
        EXPECT_EQ(polls, before);
        return answers < 500;
    });
}

TEST_F(QuickAnswers, ATimerIsNotHeldUpByASlowCoroutineThatNeverWaitsLong) {
    for (int start = 100; start < 140; start += 7) {
        bool expired = false;
        int late = 0;
        Timer timer([&expired] { expired = true; });
        answers = 0;
        run([&] {
            if (answers == start) loop->start_after(timer, std::chrono::milliseconds(1));
            if (loop->now() >= timer.deadline()) ++late;
            std::this_thread::sleep_for(std::chrono::microseconds(200));
            return !expired;
        });
        EXPECT_LE(late, 1) << "started after " << start << " answers";
    }
}

}  // namespace
}  // namespace belay::detail
