#include "connection/transfers/transfers.hpp"

#include "connection/leases/borrower.hpp"
#include "part_rig.hpp"
#include "thrown.hpp"

#include <thread>

namespace belay::detail {
namespace {

class TransfersAlone : public PartTest {
protected:
    void start(const RailTraits& traits = {.max_requests = 8}) {
        rail.emplace(traits);
        transfers.emplace(*context, &*rail, 0);
        context->step = [this] { return !transfers->idle() && transfers->step(); };
        // Transfers need a region to aim at, and only a Borrower makes those.
        borrower.emplace(*context, &*rail);
        borrower->on_offer({.flags = wire::Grant::has_key,
                            .size = 256,
                            .exposed_size = 256,
                            .access = static_cast<std::uint32_t>(Access::all)});
        region = borrower->offers.try_take().value();
    }
    void TearDown() override {
        context->workload.interrupt_all(Error(Errc::closed));
        transfers->quiesce(Error(Errc::closed));
        transfers->on_rail_progress();
        host->release_owners();
    }

    /// Tries the two ways in the order that Connection does.
    Operation<void> copy(Verb verb, Buffer local) {
        const Segment whole{0, 0, local.size()};
        Operation<void> direct = transfers->try_direct(verb, local, region, whole);
        return direct ? std::move(direct) : transfers->copy(verb, local, region, {&whole, 1}, {});
    }

    std::optional<ManualRail> rail;
    std::optional<Transfers> transfers;
    std::optional<Borrower> borrower;
    RemoteRegion region;
};

TEST_F(TransfersAlone, ADirectReadIsBusyOnlyFromItsCancelToItsCompletion) {
    start();
    const Buffer memory = host_memory();
    Operation<void> read = copy(Verb::read, memory.slice(64, 64));
    EXPECT_FALSE(memory.busy());
    read.cancel();
    EXPECT_EQ(error_of(read).effect(), Effect::unknown);
    EXPECT_TRUE(memory.slice(127, 1).busy());
    EXPECT_FALSE(memory.slice(0, 64).busy() || memory.slice(128, 64).busy());
    const Operation<void> flush = context->workload.flush(*host);
    EXPECT_FALSE(flush.ready());

    rail->complete(0);
    EXPECT_FALSE(memory.busy());
    EXPECT_TRUE(flush.ready());
}

TEST_F(TransfersAlone, SettledWaitsForExactlyTheBytesOfALiveDirectOperation) {
    start();
    const Buffer memory = host_memory();
    const Operation<void> write = copy(Verb::write, memory.slice(64, 64));
    EXPECT_TRUE(when_settled(*host, memory.slice(128, 64)).ready());
    const Operation<void> settled = when_settled(*host, memory.slice(127, 2));
    EXPECT_FALSE(settled.ready() || memory.busy());
    rail->complete(0);
    host->run_until_ready(*Internals::state(settled));
}

TEST_F(TransfersAlone, AnotherThreadsWorkerSeesDirectOperationsToo) {
    start();
    const Buffer memory = host_memory();
    const Operation<void> write = copy(Verb::write, memory.slice(64, 64));
    std::atomic<bool> waiting = false, completed = false;
    const std::jthread other([&] {
        const Ref<Host> worker(new Host({}));
        EXPECT_TRUE(when_settled(*worker, memory.slice(0, 64)).ready());
        const Operation<void> settled = when_settled(*worker, memory);
        waiting = true;
        waiting.notify_one();
        worker->run_until_ready(*Internals::state(settled));
        EXPECT_TRUE(completed);
        worker->close();
    });
    waiting.wait(false);
    completed = true;
    rail->complete(0);
}

TEST_F(TransfersAlone, EachOperationGetsTheStatusOfItsOwnRequest) {
    start();
    Operation<void> first = copy(Verb::read, host_memory());
    Operation<std::uint64_t> second = transfers->atomic(Verb::fetch_add, region, 1, 0);
    Operation<void> third = copy(Verb::read, host_memory());
    rail->complete(2, Completion::revoked);
    rail->complete(1, Completion::succeeded, 41);
    rail->complete(0, Completion::failed);
    EXPECT_EQ(error_of(first).code(), Errc::device_error);
    EXPECT_EQ(std::move(second).take().value(), 41U);
    EXPECT_EQ(error_of(third).code(), Errc::revoked);
}

TEST_F(TransfersAlone, AFailedPieceStopsItsTransferOnceTheOthersAreBack) {
    start({.max_requests = 2, .max_request_bytes = 64});
    Operation<void> read = copy(Verb::read, host_memory(256));
    rail->complete(0, Completion::failed);
    EXPECT_FALSE(read.ready());
    rail->complete(1);
    EXPECT_EQ(error_of(read).code(), Errc::device_error);
    EXPECT_EQ(rail->requests.size(), 2U);
}

TEST_F(TransfersAlone, AnOperationKeepsItsMemoryUntilASlowRailHasQuiesced) {
    start({.max_requests = 8, .max_request_bytes = 128});
    Operation<void> direct = copy(Verb::read, host_memory(8));
    Operation<void> in_pieces = copy(Verb::read, host_memory(256));
    rail->can_stop = false;
    transfers->quiesce(Error(Errc::peer_lost));
    context->workload.interrupt_all(Error(Errc::peer_lost));
    transfers->on_rail_progress();
    EXPECT_FALSE(direct.ready() || in_pieces.ready());
    EXPECT_GE(host->pool().bytes_allocated(), 256U + 8U);

    rail->can_stop = true;
    host->run_until_ready(*Internals::state(in_pieces));
    EXPECT_EQ(error_of(direct).code(), Errc::peer_lost);
    EXPECT_EQ(error_of(in_pieces).code(), Errc::peer_lost);
    EXPECT_EQ(host->pool().bytes_allocated(), 0U);
}

TEST_F(TransfersAlone, MemoryThatTheRailCannotReachTakesTheCheckedPathAlone) {
    start({.max_requests = 8, .reaches_read_only_memory = false});
    static constexpr std::array<std::byte, 8> constant{};
    Operation<void> checked = copy(Verb::write, Buffer::adopt_read_only(constant, nullptr));
    EXPECT_EQ(link.frames.back().kind(), wire::Kind::write);
    context->replies.on_reply(bytes_of(wire::Reply{}));
    EXPECT_TRUE(std::move(checked).take());

    const Operation<void> native = copy(Verb::write, host_memory());
    EXPECT_EQ(rail->requests.size(), 1U);
}

TEST_F(TransfersAlone, DeviceMemoryGoesOverARailThatReachesItWithoutBeingTouched) {
    start({.max_requests = 8, .max_request_bytes = 128, .gpu_path = RailTraits::GpuPath::nic});
    const Buffer memory = device_memory();
    const Operation<void> small = copy(Verb::read, memory.slice(0, 8));
    const Operation<void> in_pieces = copy(Verb::write, memory);
    ASSERT_EQ(rail->requests.size(), 3U);
    EXPECT_EQ(rail->requests[2].extent.local, range_of(memory).start + 128);
    for (std::size_t index = 0; index < 3; ++index) rail->complete(index);
    EXPECT_TRUE(small.ready() && in_pieces.ready());
}

}  // namespace
}  // namespace belay::detail
