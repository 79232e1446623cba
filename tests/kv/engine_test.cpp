// What only C++ can show of the engine. tests/python/test_kv.py has the layouts, the claims and the limits.
#include "support/fixture.hpp"

#include <belay/kv.hpp>
#include <belay/rpc.hpp>

#include <algorithm>
#include <thread>

namespace belay::test {
namespace {

constexpr std::size_t engine_block = 16 * kib;

kv::Tensor tensor_of(const Buffer& memory) {
    return {memory, "uint8", 1, {memory.size() / engine_block, engine_block}};
}

BELAY_SUITE(Engines);

TEST_P(Engines, MoveBlocksBothWaysOnAWorkerOfTheUsers) {
    start();
    kv::Engine near(*client_worker, address()), far(*server_worker, address());
    const Buffer ours = zeroed(*client_worker, 4 * engine_block),
                 theirs = patterned(*server_worker, 4 * engine_block, 1);
    const kv::Pool here = near.register_tensors({tensor_of(ours)}),
                   there = far.register_tensors({tensor_of(theirs)});
    const auto block = [](const Buffer& memory, std::size_t index) {
        return memory.slice(index * engine_block, engine_block);
    };

    const kv::Grant grant = there.grant({3, 0}, {.access = Access::read_write});
    const kv::Transfer read = here.read(grant.ticket(), {1}, {.timeout = patience, .last = false});
    EXPECT_EQ(get(read.finished(*client_worker)), kv::Outcome::completed);
    EXPECT_TRUE(same(block(ours, 1), block(theirs, 3)));
    EXPECT_EQ(grant.outcome(), std::nullopt);

    const kv::Transfer write = here.write(grant.ticket(), {2}, {.timeout = patience, .positions = {{1}}});
    EXPECT_EQ(get(grant.finished(*server_worker)), kv::Outcome::completed);
    far.close();
    EXPECT_EQ(get(write.finished(*client_worker)), kv::Outcome::completed);
    EXPECT_TRUE(filled_with(block(theirs, 0), 0));
    EXPECT_EQ(near.poll(), (std::vector<kv::Job>{read, write}));
    EXPECT_TRUE(near.poll().empty());
    EXPECT_TRUE(throws([&] { there.grant({0}); }, Errc::closed));
}

TEST_P(Engines, CountARepeatedWriteOnce) {
    start();
    kv::Engine near(*client_worker, address()), far(*server_worker, address());
    const kv::Pool here = near.register_tensors({tensor_of(zeroed(*client_worker, 4 * engine_block))}),
                   there = far.register_tensors({tensor_of(zeroed(*server_worker, 4 * engine_block))});
    const kv::Grant grant = there.grant({0, 1}, {.access = Access::write, .claims = 2});
    for (const std::size_t position : {0, 0, 0, 1}) {
        const kv::Transfer write =
            here.write(grant.ticket(), {2}, {.timeout = patience, .positions = {{position}}});
        EXPECT_EQ(get(write.finished(*client_worker)), kv::Outcome::completed);
    }
    EXPECT_EQ(get(grant.finished(*server_worker)), kv::Outcome::completed);
}

TEST(Engine, RefusesATensorThatItsMemoryDoesNotHold) {
    kv::Engine engine("127.0.0.1:0");
    const auto registering = [&](std::vector<std::size_t> shape, std::vector<std::size_t> strides) {
        return [&engine, shape, strides] {
            engine.register_tensors({{adopted(64), "int16", 2, shape, strides}});
        };
    };
    EXPECT_TRUE(throws(registering({3, 11}, {}), {Errc::invalid_argument, "does not fit in its 64 bytes"}));
    EXPECT_TRUE(throws(registering({2, 2}, {SIZE_MAX, 2}), {Errc::invalid_argument, "does not fit"}));
    EXPECT_TRUE(throws(registering({SIZE_MAX / 2 + 2, 2, 1}, {}), {Errc::invalid_argument, "does not fit"}));
    EXPECT_TRUE(throws(registering({4, 4}, {4, 2}), {Errc::invalid_argument, "overlaps itself"}));
    EXPECT_TRUE(throws(registering({4, 4}, {8}), {Errc::invalid_argument, "a stride for each"}));
    EXPECT_TRUE(throws([] { kv::Pool().grant({}); }, {Errc::invalid_argument, "empty"}));
    EXPECT_TRUE(throws([] { kv::Grant().revoke(); }, {Errc::invalid_argument, "empty"}));
}

TEST(Engine, ReportsEachJobOnceToManyThreads) {
    constexpr std::size_t threads = 4, each = 100;
    kv::Engine engine("tcp://127.0.0.1:0");
    const kv::Pool pool = engine.register_tensors({tensor_of(adopted(2 * threads * engine_block))});
    std::atomic<std::size_t> reports = 0;
    const auto work = [&](std::size_t thread) {
        for (std::size_t round = 0; round < each; ++round) {
            const kv::Grant grant = pool.grant({thread});
            const kv::Transfer transfer =
                pool.read(grant.ticket(), {threads + thread}, {.timeout = patience});
            if (round % 3 == 0) transfer.cancel();
            if (round % 2 == 0) grant.renew(round % 4 == 0 ? 1us : Duration(patience));
            EXPECT_NE(transfer.wait(), kv::Outcome::failed);
            grant.revoke();
            EXPECT_TRUE(grant.wait(patience));
            reports += engine.poll().size();
        }
    };
    {
        std::vector<std::jthread> running;
        running.reserve(threads);
        for (std::size_t thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    }
    EXPECT_EQ(reports, 2 * threads * each);
}

// The words are those of docs/wire.md.
std::vector<std::uint64_t> order_for_eight_bytes(const kv::Grant& grant, std::uint64_t flags) {
    std::vector<std::uint64_t> order{0, 0, flags | 8 | 16, 1, 0, 0, 0, 1, 0, 8, 1, 5, 0, 1, 2, 0, 1, 8, 0, 1};
    for (std::size_t at = 0; at < 16; ++at)
        std::as_writable_bytes(std::span(order))[at] =
            std::byte(std::stoi(grant.ticket().substr(2 * at, 2), nullptr, 16));
    std::memcpy(&order[12], "uint8", 5);
    return order;
}

TEST(Engine, DoesNotCompleteAGrantWithAWriteCutShort) {
    Simulation simulation;
    Worker owner({.simulation = &simulation}), peer({.simulation = &simulation});
    kv::Engine engine(owner, "owner:1"), writer(peer, "peer:1");
    const kv::Grant grant = engine.register_tensors({tensor_of(owner.allocate(4 * engine_block))})
                                .grant({0, 1}, {.access = Access::write});
    const Buffer source = peer.allocate(4 * engine_block);
    rpc::Client client(peer.run(peer.connect(engine.address())));
    const std::array unreadable{rpc::Attachment(source, {.access = Access::write})};
    const std::vector<std::uint64_t> order = order_for_eight_bytes(grant, 1);
    EXPECT_THROW(peer.run(client.call("belay.kv.1/move", std::as_bytes(std::span(order)), {1s, unreadable})),
                 Exception);

    writer.register_tensors({tensor_of(source)}).write(grant.ticket(), {0}, {.positions = {{1}}});
    EXPECT_EQ(owner.run(grant.finished(owner)), kv::Outcome::cancelled);
}

TEST(Engine, AnswersAWellFormedOrderAndSurvivesEveryMutationOfIt) {
    Simulation simulation;
    Worker owner({.simulation = &simulation}), peer({.simulation = &simulation});
    kv::Engine engine(owner, "owner:1");
    const Buffer memory = owner.allocate(4 * engine_block), target = peer.allocate(4 * engine_block);
    fill(memory, 0xee);
    fill(memory.slice(engine_block, engine_block), 7);
    const kv::Grant grant = engine.register_tensors({tensor_of(memory)})
                                .grant({1}, {.lifetime = Duration::max(), .claims = SIZE_MAX});

    const std::vector<std::uint64_t> order = order_for_eight_bytes(grant, 0);
    rpc::Client client(peer.run(peer.connect(engine.address())));
    const std::array lent{rpc::Attachment(target, {.access = Access::write})};
    const auto call = [&](std::span<const std::uint64_t> words) {
        Operation<Message> calling = client.call("belay.kv.1/move", std::as_bytes(words), {1s, lent});
        while (!calling.ready()) simulation.step();
        peer.run(peer.settled(target));
        return std::move(calling).take();
    };
    EXPECT_TRUE(call(order));
    EXPECT_TRUE(filled_with(target.slice(0, 8), 7));

    for (std::size_t at = 2; at < order.size(); ++at) {
        EXPECT_FALSE(call(std::span(order).first(at)));
        for (const std::uint64_t value :
             {0UL, 1UL, 2UL, 31UL, engine_block + 1, 1UL << 22, 1UL << 63, ~0UL}) {
            std::vector<std::uint64_t> mutated = order;
            mutated[at] = value;
            static_cast<void>(call(mutated));
        }
    }
    EXPECT_EQ(std::ranges::count(target.bytes(), std::byte{0xee}), 0);
    EXPECT_TRUE(call(order));
}

}  // namespace
}  // namespace belay::test
