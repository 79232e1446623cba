// Rules C7 and C8. That a cancel never looks at its segments is shown in unit/claim_test.cpp.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

BELAY_SUITE(C7);

TEST_P(C7, ACancelledReadFreesItsMemoryByTheNextPoll) {
    connect();
    const std::size_t size = variant.large();
    const Loan loan = share(patterned(*server_worker, size, 1), checked_lease);
    const Buffer local = zeroed(*client_worker, size);
    // With some turns, the owner stalls in the middle of its answer.
    for (const int turns : {0, 1, 2, 3}) {
        Operation<void> read = client.read(local, loan.region);
        for (int count = 0; count < turns; ++count) turn();
        stall(server_worker);
        poll_only(client_worker);
        read.cancel();
        poll_only(client_worker);
        if (testing_gpu_memory()) get(client_worker->not_busy(local));  // Rule G3.
        ASSERT_FALSE(local.busy()) << "after " << turns << " turns";
        get(client_worker->settled(local));

        fill(local, 0xee);
        resume();
        get(client.flush());
        EXPECT_TRUE(still_connected());
        EXPECT_TRUE(filled_with(local, 0xee)) << "after " << turns << " turns";
    }
}

TEST_P(C7, ACancelledWriteFreesItsMemoryByTheNextPoll) {
    connect();
    const std::size_t size = variant.large();
    const Buffer target = zeroed(*server_worker, size);
    const Loan loan = share(target, checked_lease);
    std::weak_ptr<void> owner;
    Buffer source = adopted(size, &owner);

    stall(server_worker);
    Operation<void> write = client.write(source, loan.region);
    let_run();
    write.cancel();
    EXPECT_TRUE(has_failed(std::move(write), {Errc::cancelled, Effect::unknown}));
    poll_only(client_worker);
    ASSERT_FALSE(source.busy());
    fill(source, 0xee);
    source = {};
    EXPECT_TRUE(owner.expired());

    resume();
    get(client.flush());
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(filled_with(target, 0));
}

class C8 : public Conformance {
protected:
    static constexpr std::size_t count = 5'000, block = 8, stride = 2 * block;

    /// A cache's blocks are in no order.
    static std::size_t offset_of(std::size_t index) { return index * 7919 % count * stride; }

    static Check only_blocks_are_busy(const Buffer& cache) {
        for (std::size_t offset = 0; offset < cache.size(); offset += block) {
            if (cache.slice(offset, block).busy() != (offset % stride == 0))
                return testing::AssertionFailure() << "it is wrong at offset " << offset;
        }
        return testing::AssertionSuccess();
    }
};
BELAY_ON_EVERY_VARIANT(C8);

TEST_P(C8, ACancelOfManySegmentsTakesEffectAtOnceAndExactly) {
    connect();
    const Loan loan = share(patterned(*server_worker, count * block, 1), checked_lease);
    const Buffer cache = zeroed(*client_worker, count * stride);
    std::vector<Segment> segments(count);
    for (std::size_t index = 0; index < count; ++index)
        segments[index] = {offset_of(index), index * block, block};

    stall(server_worker);
    Operation<void> read = client.read_segments(cache, loan.region, segments);
    poll_only(client_worker);
    read.cancel();
    EXPECT_TRUE(has_failed(std::move(read), {Errc::cancelled, Effect::unknown}));
    EXPECT_TRUE(only_blocks_are_busy(cache));

    get(client_worker->settled(cache));
    resume();
    get(client.flush());
    EXPECT_TRUE(filled_with(cache, 0));
}

TEST_P(C8, DroppingALeaseOfManyPagesTakesEffectAtOnceAndExactly) {
    connect();
    const Buffer cache = zeroed(*server_worker, count * stride);
    std::vector<Range> pages(count);
    for (std::size_t index = 0; index < count; ++index) pages[index] = {offset_of(index), block};
    Lease lease = get(server.lend_pages(cache, pages));
    const RemoteRegion region = get(client.open(lease.token()));

    lease = {};
    EXPECT_TRUE(cache.busy() ? only_blocks_are_busy(cache) : Check(!variant.fences_by_recall()));
    get(server_worker->settled(cache));
    EXPECT_TRUE(fails(client.write(patterned(*client_worker, block, 1), region), Errc::revoked));
    EXPECT_TRUE(filled_with(cache, 0));
}

}  // namespace
}  // namespace belay::test
