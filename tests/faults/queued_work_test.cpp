// Work that is queued or half-way while the other process is not keeping up.

#include "faults/peer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>

namespace belay::test {
namespace {

// While the two processes take turns, each turn moves no more than the transport holds.
class QueuedWork : public Faults {
protected:
    static void take_turn(Worker& worker) {
        stop_self();
        while (worker.poll() > 0) continue;
    }
    void take_turns_until(Process& child, const std::function<bool()>& condition) {
        until_stopped(child);
        until([&] {
            if (condition()) return true;
            stall(client_worker);
            child.resume();
            until_stopped(child);
            resume();
            return false;
        });
    }
    // One from the pool might be lent instead, and then the receiver's device would read it all in one turn.
    static Buffer message_in_frames(std::size_t size) {
        Buffer message = adopted(size);
        write_pattern(message, 1);
        return message;
    }
    void run_freely_until(Process& child, const std::function<bool()>& condition) {
        until([&] { return child.resume(), condition(); });
    }
};
BELAY_ON_EVERY_VARIANT(QueuedWork);

// How often Soft-RoCE was told that a receiver was not ready. Zero for anything else.
std::uint64_t receiver_not_ready_count(const Connection& connection) {
    std::uint64_t count = 0;
    for (const std::string& device : connection.info().devices) {
        std::ifstream("/sys/class/infiniband/" + device + "/ports/1/hw_counters/rcvd_rnr_err") >> count;
    }
    return count;
}

TEST_P(QueuedWork, FarMoreSendsThanTheQueuesHoldWaitTheirTurn) {
    constexpr std::size_t count = 5000, size = 200;
    use_small_window();
    set_both(&Options::shm, {.ring_size = 64 * kib});
    for (Options* options : {&client_options, &server_options}) {
        options->verbs.send_queue_depth = 16;
        options->verbs.receive_queue_depth = 4;
    }
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        stop_self();
        for (std::size_t i = 0; i < count; ++i) {
            const Message message = worker.run(connection.receive());
            ASSERT_TRUE(has_pattern(message.bytes(), size, i));
        }
    });
    until_stopped(*child);
    const std::uint64_t stalls_before = receiver_not_ready_count(client);
    std::vector<Operation<void>> sends(count);
    for (std::size_t i = 0; i < count; ++i) sends[i] = client.send(pattern(size, i));
    let_run();
    EXPECT_LT(std::ranges::count_if(sends, &Operation<void>::ready) * size, 128 * kib);

    child->resume();
    get_all(sends);
    EXPECT_EQ(exit_status(*child), 0);
    EXPECT_EQ(receiver_not_ready_count(client), stalls_before);
}

TEST_P(QueuedWork, AWriteIsDoneOnlyWhenItHasLanded) {
    // Shared with the child, so that we see its memory without a word through the connection.
    const std::size_t size = variant.large();
    void* mapping = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ASSERT_NE(mapping, MAP_FAILED);
    const std::shared_ptr<void> unmap(mapping, [size](void* address) { ::munmap(address, size); });
    const std::span owners(static_cast<std::byte*>(mapping), size);
    const auto child = connect_to_process([owners](Worker& worker, Connection& connection) {
        worker.run(connection.offer(Buffer::adopt(owners, nullptr)));
        serve(worker);
    });
    const RemoteRegion region = get(client.receive_region());

    for (const std::size_t length : {std::size_t{8}, 20 * kib, size}) {
        const Buffer source = patterned(*client_worker, length, length);
        const auto landed = [&] { return same(owners.first(length), source); };
        child->stop();
        Operation<void> write = client.write(source, region);
        let_run();
        EXPECT_TRUE(!write.ready() || landed()) << length << " bytes";
        child->resume();
        get(std::move(write));
        EXPECT_TRUE(landed());
    }
}

Task<> receive_and_discard(Connection connection) { co_await connection.receive(); }

TEST_P(QueuedWork, AReceiveDroppedHalfWayWritesNowhereAndKeepsItsMessage) {
    const std::size_t size = 2 * variant.large();
    const auto child = connect_to_process([size](Worker& worker, Connection& connection) {
        stop_self();
        connection.send(message_in_frames(size)).detach();
        for (const auto end = Clock::now() + patience; Clock::now() < end;) take_turn(worker);
    });
    take_turns_until(*child, [&] { return client_worker->stats().bytes_allocated >= size; });
    {
        const Operation<Message> dropped = client.receive();
        const Operation<void> destroyed_while_awaiting = client_worker->spawn(receive_and_discard(client));
        let_run();
        EXPECT_FALSE(dropped.ready()) << "the message is to be more than the transport holds";
    }
    const Buffer allocated_since = zeroed(*client_worker, size);

    Operation<Message> next = client.receive();
    run_freely_until(*child, [&] { return next.ready(); });
    const Message message = get(std::move(next));
    EXPECT_TRUE(has_pattern(message.bytes(), size, 1));
    EXPECT_TRUE(filled_with(allocated_since, 0));
}

TEST_P(QueuedWork, WhatIsCancelledWhileQueuedNeverStarts) {
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        for (int i = 0; i < 2; ++i) {
            const Message message = worker.run(connection.receive());
            worker.run(connection.send(std::to_string(message.size())));
        }
        serve(worker);
    });
    const RemoteRegion sink = get(client.request_region(variant.large(), checked_lease));
    const RemoteRegion spared = get(client.request_region(64, checked_lease));
    const Buffer bulk = zeroed(*client_worker, variant.large());
    const Buffer source = patterned(*client_worker, 64, 1), target = patterned(*client_worker, 64, 2);
    child->stop();
    Operation<void> long_write = client.write(bulk, sink), long_send = client.send(bulk);
    let_run();

    const auto never_starts = [](auto operation) {
        operation.cancel();
        return has_failed(std::move(operation), {Errc::cancelled, Effect::none});
    };
    EXPECT_TRUE(never_starts(client.send(source)));
    EXPECT_TRUE(never_starts(client.write(source, spared)));
    EXPECT_TRUE(never_starts(client.read(target, spared)));
    EXPECT_TRUE(never_starts(client.fetch_add(spared, 1)));
    EXPECT_FALSE(source.busy() || target.busy());

    child->resume();
    get(std::move(long_write));
    get(std::move(long_send));
    get(client.send("end"));
    EXPECT_EQ(receive_text(client), std::to_string(bulk.size()));
    EXPECT_EQ(receive_text(client), "3");
    get(client.read(source, spared));
    EXPECT_TRUE(filled_with(source, 0));
    EXPECT_TRUE(has_pattern(target, 64, 2));
}

Task<> echo_one(Connection connection) {
    Message message = co_await connection.receive();
    const Tag tag{message.tag()};
    co_await connection.send(message.bytes(), tag);
}

Task<> send_then_receive_any(Connection connection, std::uint64_t number, std::vector<std::uint64_t>& seen) {
    const std::vector<std::byte> contents = pattern(100, number);
    co_await connection.send(contents, Tag{number});
    const Message message = co_await connection.receive();
    EXPECT_TRUE(has_pattern(message.bytes(), 100, message.tag()));
    seen.push_back(message.tag());
}

TEST_P(QueuedWork, TenSendersAndTenReceiversAllFinishEveryTime) {
    constexpr std::uint64_t tasks = 10, rounds = 100;
    // Both workers sleep between messages, with no timer that would make up for a lost wake-up.
    set_both(&Options::polling, Polling::blocking);
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        for (std::uint64_t round = 0; round < rounds; ++round) {
            TaskGroup group(worker);
            for (std::uint64_t i = 0; i < tasks; ++i) group.spawn(echo_one(connection));
            worker.run(group.join());
        }
        worker.run(connection.receive());
    });
    for (std::uint64_t round = 0; round < rounds; ++round) {
        std::vector<std::uint64_t> sent, seen;
        TaskGroup group(*client_worker);
        for (std::uint64_t i = 0; i < tasks; ++i) {
            group.spawn(send_then_receive_any(client, sent.emplace_back(round * tasks + i), seen));
        }
        client_worker->run(group.join().timeout(patience));
        std::ranges::sort(seen);
        ASSERT_EQ(seen, sent);
    }
    get(client.send("end"));
    EXPECT_EQ(exit_status(*child), 0);
}

TEST_P(QueuedWork, ALargeSendCancelledHalfWayArrivesWhole) {
    const std::size_t size = 2 * variant.large();
    const auto child = connect_to_process([size](Worker& worker, Connection& connection) {
        while (worker.stats().bytes_allocated < size) take_turn(worker);
        connection.send("it has begun").detach();
        Operation<Message> first = connection.receive(), second = connection.receive();
        while (!second.ready()) take_turn(worker);
        EXPECT_TRUE(has_pattern(worker.run(std::move(first)).buffer(), size, 1));
        EXPECT_EQ(worker.run(std::move(second)).size(), 3U);
    });
    until_stopped(*child);
    const Buffer source = message_in_frames(size);
    Operation<void> half_way = client.send(source);
    Operation<void> not_begun = client.send(source);
    take_turns_until(*child, [&] { return client.try_receive().has_value(); });
    not_begun.cancel();
    half_way.cancel();
    EXPECT_TRUE(has_failed(std::move(not_begun), {Errc::cancelled, Effect::none}));
    EXPECT_TRUE(has_failed(std::move(half_way), {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(source.busy());

    run_freely_until(*child, [&] { return !source.busy(); });
    fill(source, canary);
    client.send("end").detach();
    run_freely_until(*child, [&] { return child->status().has_value(); });
    EXPECT_EQ(child->status(), 0);
}

}  // namespace
}  // namespace belay::test
