// Owning a worker's objects from other threads.
#include "thrown.hpp"

#include <belay/belay.hpp>

#include <gtest/gtest.h>

#include <latch>
#include <thread>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

/// Returns an object that records which thread destroys it.
std::shared_ptr<void> witness(std::vector<std::thread::id>& destroyed_on) {
    return {&destroyed_on, [](auto* threads) { threads->push_back(std::this_thread::get_id()); }};
}

TEST(Foreign, ItsObjectIsDestroyedOnTheWorkerAfterWhatWasPosted) {
    std::vector<std::thread::id> destroyed_on;
    Worker worker;
    long owners_seen = 0;
    std::jthread([&, handle = Foreign(worker, witness(destroyed_on))]() mutable {
        EXPECT_TRUE(handle.post([&](std::shared_ptr<void>& object) { owners_seen = object.use_count(); }));
        handle = {};
    }).join();
    EXPECT_TRUE(destroyed_on.empty());
    worker.poll();
    EXPECT_EQ(owners_seen, 1);
    EXPECT_EQ(destroyed_on, std::vector{std::this_thread::get_id()});
}

TEST(Foreign, AnotherThreadSendsOnAConnectionAndClosesItByDroppingIt) {
    Worker worker;
    Listener listener = worker.listen("tcp://127.0.0.1:0");
    Foreign client(worker, worker.run(worker.connect(listener.address())));
    Connection server = worker.run(listener.accept());
    const std::jthread other([client = std::move(client)]() mutable {
        client.post([](Connection& connection) { connection.send("hello").detach(); });
        client = {};
    });
    const Message message = worker.run(server.receive().timeout(60s));
    EXPECT_EQ(message.text(), "hello");
    EXPECT_EQ(thrown_by([&] { worker.run(server.receive().timeout(60s)); }), Errc::closed);
}

TEST(Foreign, TheWorkerDestroysAnObjectWhoseHandleOutlivesIt) {
    std::vector<std::thread::id> destroyed_on;
    Foreign<std::shared_ptr<void>> handle;
    {
        Worker worker;
        handle = Foreign(worker, witness(destroyed_on));
        ASSERT_NE(handle.get(), nullptr);
        EXPECT_EQ(handle.get()->get(), &destroyed_on);
    }
    EXPECT_EQ(destroyed_on.size(), 1U);
    EXPECT_TRUE(handle);
    EXPECT_EQ(handle.get(), nullptr);
    EXPECT_FALSE(handle.post([](std::shared_ptr<void>&) {}));
}

TEST(Foreign, OneThatIsMadeByTheWorkersLastCallbackReleasesItsObjectAtOnce) {
    std::vector<std::thread::id> destroyed_on;
    Foreign<std::shared_ptr<void>> handle;
    {
        Worker worker;
        worker.ref().post([&] { handle = Foreign(worker, witness(destroyed_on)); });
    }
    EXPECT_EQ(destroyed_on.size(), 1U);
    EXPECT_EQ(handle.get(), nullptr);
}

TEST(Foreign, AnEmptyOneTakesNoPosts) {
    const Foreign<Connection> empty;
    EXPECT_FALSE(empty);
    EXPECT_EQ(empty.get(), nullptr);
    EXPECT_FALSE(empty.post([](Connection&) {}));
}

// Every operation here holds a reference to the one loop, and that count is not atomic.
TEST(Foreign, ThreadsMayDropTheirHandlesWhileTheWorkerIsDestroyed) {
    using Object = std::pair<Operation<void>, std::shared_ptr<void>>;
    constexpr std::size_t handles_per_thread = 50;
    for (int round = 0; round < 100; ++round) {
        std::vector<std::thread::id> destroyed_on;
        std::latch start(3);
        std::array<std::jthread, 2> threads;
        Operation<void> kept_on_this_thread;
        {
            Worker worker;
            kept_on_this_thread = worker.sleep(1h);
            for (std::jthread& thread : threads) {
                std::vector<Foreign<Object>> handles(handles_per_thread);
                for (auto& handle : handles) handle = {worker, {worker.sleep(1h), witness(destroyed_on)}};
                thread = std::jthread([&start, handles = std::move(handles)]() mutable {
                    start.arrive_and_wait();
                    for (; !handles.empty(); handles.pop_back()) {
                        handles.back().post([](Object& object) { object.first.cancel(); });
                    }
                });
            }
            start.arrive_and_wait();
        }
        ASSERT_EQ(destroyed_on, std::vector(threads.size() * handles_per_thread, std::this_thread::get_id()));
    }
}

}  // namespace
}  // namespace belay::test
