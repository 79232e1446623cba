// The KV engine on GPU memory.

#include "gpu/rig.hpp"

#include <belay/kv.hpp>

namespace belay::test {
namespace {

BELAY_GPU_SUITE(KvOnGpus);

TEST_P(KvOnGpus, BlocksMoveAfterTheKernelsThatFillThem) {
    start();
    kv::Engine near(*client_worker, address()), far(*server_worker, address());
    const auto pool_of = [](kv::Engine& engine, const Buffer& first, const Buffer& second) {
        return engine.register_tensors(
            {{first, "uint8", 1, {4, size / 4}}, {second, "uint8", 1, {4, size / 4}}});
    };
    const Buffer source = cuda::allocate(size), target = cuda::allocate(size),
                 on_host = zeroed(*client_worker, size);
    const kv::Pool there = pool_of(far, cuda::allocate(size), source), here = pool_of(near, on_host, target);
    const kv::TransferOptions patient{.timeout = patience};
    // The driver's first calls would wait for the producer.
    EXPECT_EQ(get(here.read(there.grant({0, 2, 1}).ticket(), {3, 0, 2}, patient).finished(*client_worker)),
              kv::Outcome::completed);

    SlowProducer producer(source, 7);
    const kv::Grant grant = there.grant({3, 1, 0}, {.stream = producer.stream()});
    const kv::Transfer transfer = here.read(grant.ticket(), {2, 0, 1}, patient);
    let_time_pass();
    EXPECT_EQ(transfer.outcome(), std::nullopt);
    producer.let_it_run();
    EXPECT_EQ(get(transfer.finished(*client_worker)), kv::Outcome::completed);
    EXPECT_TRUE(filled_with(target.slice(0, 3 * size / 4), 7));
    EXPECT_TRUE(filled_with(target.slice(3 * size / 4, size / 4), 0));
}

}  // namespace
}  // namespace belay::test
