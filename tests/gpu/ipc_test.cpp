// GPU memory between two processes of one host.

#include "gpu/rig.hpp"

#include <csignal>
#include <set>

namespace belay::test {
namespace {

// The child lends its memory. Nothing may use CUDA before it has been forked.
class Ipc : public OnGpu {
protected:
    static constexpr std::size_t size = 5 * mib;  // An expandable segment has three allocations for this.

    void SetUp() override {
        if (variant.name != "shm") GTEST_SKIP() << "only shm has IPC";
    }

    using Question = std::function<std::size_t()>;
    /// The child answers each message with the number that the question of its tag gives.
    void connect_to_lender(std::vector<Question> questions = {}) {
        child = connect_to_process([&questions](Worker& worker, Connection& connection) {
            worker.run(connection.offer(cuda::allocate(size)));
            while (const Result<Message> message = receive_from(worker, connection)) {
                const std::size_t answer = message->tag() == staged
                                               ? connection.counters().bytes_written_by_peer
                                               : questions.at(message->tag())();
                worker.run(connection.send(std::as_bytes(std::span(&answer, 1))));
            }
            serve(worker);
        });
        region = get(client.receive_region());
    }
    std::size_t ask(std::uint64_t question) {
        get(client.send("", Tag{question}));
        return get(client.receive()).load<std::size_t>();
    }
    Check round_trips(const Buffer& memory, std::uint64_t seed) {
        write_pattern(memory, seed);
        get(client.write(memory, region));
        fill(memory, 0);
        get(client.read(memory, region));
        return has_pattern(memory, memory.size(), seed);
    }
    /// How much the child has had written through host memory.
    std::size_t bytes_staged() { return ask(staged); }
    static std::size_t imports() { return call_driver<std::size_t>("stand_in_imports"); }

    void TearDown() override {
        region = {};
        child.reset();
        OnGpu::TearDown();
    }

    std::unique_ptr<Process> child;
    RemoteRegion region;

private:
    static constexpr std::uint64_t staged = 100;

    static Result<Message> receive_from(Worker& worker, Connection& connection) try {
        return worker.run(connection.receive());
    } catch (const Exception& exception) {
        return exception.error();
    }
};
BELAY_ON_EVERY_VARIANT(Ipc);

TEST_P(Ipc, OrdinaryAndExpandableMemoryGoesFromDeviceToDevice) {
    connect_to_lender();
    const Buffer ordinary = cuda::allocate(2 * size);
    EXPECT_TRUE(round_trips(ordinary.slice(mib + 3, size), 1));
    // A tensor of a caching allocator lies somewhere inside its allocation.
    EXPECT_TRUE(round_trips(cuda::adopt(cuda::mutable_data(ordinary.slice(512, size)), size, nullptr), 2));
    EXPECT_TRUE(round_trips(adopted(size), 3));
    EXPECT_EQ(bytes_staged(), 0U);
}

TEST_P(Ipc, MemoryThatCannotBeSharedIsStaged) {
    connect_to_lender();
    const std::shared_ptr<void> segment = expandable_segment(size, Sharing::none);
    EXPECT_TRUE(round_trips(cuda::adopt(segment.get(), size, segment), 1));
    EXPECT_EQ(bytes_staged(), size);
    EXPECT_TRUE(round_trips(cuda::allocate(size), 2));
    EXPECT_EQ(bytes_staged(), size) << "other memory still goes by the lease's key";
}

TEST_P(Ipc, MemoryThatTheLenderCannotMapIsStaged) {
    BELAY_SKIP_UNLESS_STAND_IN();
    connect_to_lender({[] { return fail_call("cuIpcOpenMemHandle_v2"), 0; }});
    ask(0);
    EXPECT_TRUE(round_trips(cuda::allocate(size), 1));
    EXPECT_EQ(bytes_staged(), size);
}

TEST_P(Ipc, NewMemoryAtAnOldAddressIsNotTakenForTheOld) {
    connect_to_lender();
    const auto ordinary = [] {
        void* start = nullptr;
        use_gpu(0);
        cu("cuMemAlloc_v2", &start, size);
        return cuda::adopt(start, size,
                           {start, [](void* freed) { call_driver<int>("cuMemFree_v2", freed); }});
    };
    std::set<const void*> addresses;
    constexpr std::size_t rounds = 8;
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const Buffer memory = round % 4 < 2 ? ordinary() : adopted(size);
        addresses.insert(cuda::data(memory));
        EXPECT_TRUE(round_trips(memory, round));
    }
    EXPECT_EQ(bytes_staged(), 0U);
    if (addresses.size() == rounds) GTEST_SKIP() << "the driver never gave an address twice";
}

TEST_P(Ipc, AnAllocationIsMappedOnceAndUnmappedWithItsLastBufferOrItsConnection) {
    BELAY_SKIP_UNLESS_STAND_IN();
    connect_to_lender({imports, [] { return calls_of("cuIpcOpenMemHandle_v2"); }});
    const Buffer kept = cuda::allocate(kib);
    Buffer dropped = adopted(size);
    for (std::uint64_t round = 0; round < 3; ++round)
        EXPECT_TRUE(round_trips(cuda::adopt(cuda::mutable_data(kept), kib, nullptr), round));
    EXPECT_TRUE(round_trips(kept, 3) && round_trips(dropped, 4));
    EXPECT_EQ(ask(0), 4U);
    EXPECT_LE(ask(1), 2U);  // A sweep may come between two adoptions.
    dropped = {};
    EXPECT_TRUE(eventually([&] { return let_time_pass(), ask(0) == 1; }));
}

TEST_P(Ipc, AFrozenOrKilledBorrowerNeverDelaysTheFence) {
    child = connect_to_process([](Worker& worker, Connection& connection) {
        const RemoteRegion lent = worker.run(connection.open(worker.run(connection.receive()).load<Token>()));
        const Buffer source = patterned(worker, size, 1);
        worker.run(connection.write(source, lent, {.notify = 1}));
        for (int count = 0; count < 20; ++count) connection.write(source, lent).detach();
        std::raise(SIGSTOP);
    });
    const Buffer memory = cuda::allocate(size);
    Lease lease = get(client.lend(memory, {.path = Path::native}));
    get(client.send(lease.token().bytes));
    get(lease.notification());
    until([&] { return child->stopped(); });
    get(lease.revoke());
    fill(memory, 0xca);
    let_time_pass();
    EXPECT_TRUE(filled_with(memory, 0xca));

    child->kill();
    get(client.ended());
    EXPECT_TRUE(filled_with(memory, 0xca));
    EXPECT_TRUE(!is_stand_in() || eventually([] { return imports() == 0; }));
}

TEST_P(Ipc, AnAbortFreesAtOnceWhatAFrozenLenderHasNotTaken) {
    connect_to_lender();
    const Buffer memory = cuda::allocate(size);
    ASSERT_TRUE(round_trips(memory, 1));
    child->stop();
    client.read(memory, region).detach();
    let_time_pass();
    EXPECT_TRUE(memory.busy());
    client.abort();
    get(client_worker->not_busy(memory));

    fill(memory, 0xca);
    child->resume();
    let_time_pass(50ms);
    EXPECT_TRUE(filled_with(memory, 0xca));
}

TEST_P(Ipc, MemoryThatTheLendersGpuHasStaysHeldUntilTheLenderHasExited) {
    BELAY_SKIP_UNLESS_STAND_IN();
    connect_to_lender({[] { return hold_copies(), copies_started(); }});
    const Buffer memory = cuda::allocate(size);
    ASSERT_TRUE(round_trips(memory, 1));
    const std::size_t before = ask(0);
    client.read(memory, region).detach();
    until([&] { return ask(0) > before; });
    client.abort();
    let_time_pass(50ms);
    EXPECT_TRUE(memory.busy()) << "the lender has hung up too, but its copy is still queued";

    child->kill();
    get(client_worker->not_busy(memory));
}

}  // namespace
}  // namespace belay::test
