#include "simulation/sweep.hpp"

namespace belay::test {
namespace {

std::size_t leases_of(const Side& side) { return side.worker ? side.worker->stats().leases : 0; }

// Regions and buffers are told apart by their sizes.
template <class T>
std::vector<std::uint64_t> sizes_of(const T* first, const std::vector<T>& rest) {
    std::vector<std::uint64_t> sizes;
    if (first != nullptr) sizes.push_back(first->size());
    for (const T& item : rest) sizes.push_back(item.size());
    return sizes;
}

TEST(Sweep, Lend) {
    for (const bool scattered : {false, true}) {
        sweep<Lease>([scattered](Stage& stage) {
            Block& block = stage.zeroed(stage.near, 64);
            const std::array<Range, 2> pages{{{32, 8}, {0, 8}}};
            return Trial<Lease>{scattered ? stage.near.connection.lend_pages(block.handle(), pages)
                                          : stage.near.connection.lend(block.handle()),
                                [&stage, &block](const Ending& ending, const Lease* lease) {
                                    insist(lease != nullptr || (leases_of(stage.near) == 0 && block.reused()),
                                           "a cancelled lend left its lease");
                                    if (lease != nullptr && ending.gentle())
                                        stage.simulation.run(stage.far.connection.open(lease->token()));
                                }};
        });
    }
}

TEST(Sweep, Open) {
    sweep<RemoteRegion>([](Stage& stage) {
        const std::array<Range, 2> pages{{{32, 8}, {0, 8}}};
        const Token token = stage.far
                                .keep(stage.simulation.run(stage.far.connection.lend_pages(
                                    stage.zeroed(stage.far, 64).handle(), pages)))
                                .token();
        auto again = std::make_shared<Operation<RemoteRegion>>();
        const auto verify = [&stage, again](const Ending& ending, const RemoteRegion*) {
            if (!ending.gentle()) return;
            const RemoteRegion region = stage.simulation.run(std::move(*again));
            stage.simulation.run(stage.near.connection.write(stage.zeroed(stage.near, 16).handle(), region));
        };
        return Trial<RemoteRegion>{stage.near.connection.open(token), verify, {}, [&stage, again, token] {
                                       *again = stage.near.connection.open(token);
                                   }};
    });
}

TEST(Sweep, Offer) {
    sweep<void>([](Stage& stage) {
        stage.near.connection.send(stage.zeroed(stage.near, Stage::large).handle()).detach();
        Block& block = stage.zeroed(stage.near, 64);
        return Trial<void>{
            stage.near.connection.offer(block.handle()), [&stage, &block](const Ending& ending, void*) {
                const auto regions = stage.drain([&] { return stage.far.connection.receive_region(); });
                insist_delivered_as_told(ending, regions.size());
                insist(!regions.empty() || block.reused(), "an offer that never arrived keeps its memory");
            }};
    });
}

TEST(Sweep, ReceiveRegion) {
    sweep<RemoteRegion>([](Stage& stage) {
        for (const std::size_t size : {8, 16})
            stage.far.connection.offer(stage.zeroed(stage.far, size).handle()).detach();
        return Trial<RemoteRegion>{stage.near.connection.receive_region(),
                                   [&stage](const Ending& ending, const RemoteRegion* region) {
                                       insist_nothing_lost(ending, sizes_of(region, stage.drain([&] {
                                                               return stage.near.connection.receive_region();
                                                           })),
                                                           {8, 16});
                                   }};
    });
}

TEST(Sweep, RequestRegion) {
    sweep<RemoteRegion>([](Stage& stage) {
        return Trial<RemoteRegion>{stage.near.connection.request_region(64),
                                   [&stage](const Ending&, const RemoteRegion* region) {
                                       if (region != nullptr || !stage.far.worker) return;
                                       const Stats far = stage.far.worker->stats();
                                       insist(far.leases + far.bytes_for_peers + far.bytes_allocated == 0,
                                              "a cancelled request left its region");
                                   }};
    });
}

TEST(Sweep, HandBackBehindAWrite) {
    sweep<void>([](Stage& stage) {
        const RemoteRegion region = stage.offer(stage.far, stage.zeroed(stage.far, Stage::large));
        stage.near.connection.write(stage.patterned(stage.near, Stage::large, 1).handle(), region).detach();
        return Trial<void>{
            stage.near.connection.hand_back(region), [&stage, region](const Ending& ending, void*) {
                const auto buffers = stage.drain([&] { return stage.far.connection.receive_buffer(); });
                insist_delivered_as_told(ending, buffers.size());
                if (!buffers.empty()) insist(has_pattern(buffers.front().bytes(), Stage::large, 1));
                if (ending.gentle() && ending.did_nothing())
                    stage.simulation.run(stage.near.connection.hand_back(region));
            }};
    });
}

TEST(Sweep, ReceiveBuffer) {
    sweep<Buffer>([](Stage& stage) {
        stage.far.keep(stage.far.connection.hand_back(stage.offer(stage.near, stage.zeroed(stage.near, 8))));
        return Trial<Buffer>{
            stage.near.connection.receive_buffer(), [&stage](const Ending& ending, const Buffer* buffer) {
                insist_nothing_lost(
                    ending,
                    sizes_of(buffer, stage.drain([&] { return stage.near.connection.receive_buffer(); })),
                    {8});
            }};
    });
}

Trial<std::uint32_t> notified(Stage& stage, const RemoteRegion& region,
                              const std::function<Operation<std::uint32_t>()>& next) {
    for (const std::uint32_t value : {1, 2})
        stage.far.connection.write(stage.zeroed(stage.far, 8).handle(), region, {.notify = value}).detach();
    return {next(), [&stage, next](const Ending& ending, const std::uint32_t* value) {
                std::vector<std::uint64_t> taken;
                if (value != nullptr) taken.push_back(*value);
                for (const std::uint32_t later : stage.drain(next)) taken.push_back(later);
                insist_nothing_lost(ending, taken, {1, 2});
            }};
}

TEST(Sweep, NotificationOfAConnection) {
    sweep<std::uint32_t>([](Stage& stage) {
        return notified(stage, stage.offer(stage.near, stage.zeroed(stage.near, 8)),
                        [&stage] { return stage.near.connection.notification(); });
    });
}

TEST(Sweep, NotificationOfALease) {
    sweep<std::uint32_t>([](Stage& stage) {
        const RemoteRegion region = stage.share(stage.near, stage.zeroed(stage.near, 8));
        return notified(stage, region, [&stage] { return stage.last_lease->notification(); });
    });
}

/// The far side is in the middle of writing one half of a lease and reading the other. A read that succeeds
/// must not have seen the memory reused.
Block& lease_in_use(Stage& stage) {
    Block& block = stage.patterned(stage.near, 2 * Stage::large, 1);
    const RemoteRegion region = stage.share(stage.near, block);
    Block& copy = stage.zeroed(stage.far, Stage::large);
    stage.far.keep(stage.far.connection.write(stage.zeroed(stage.far, Stage::large).handle(),
                                              region.slice(Stage::large, Stage::large)));
    stage.far.connection.read(copy.handle(), region).then([&copy](const Result<void>& result) {
        EXPECT_TRUE(!result ||
                    same(copy.contents(), Bytes(pattern(2 * Stage::large, 1)).first(Stage::large)));
    });
    return block;
}

TEST(Sweep, Revoke) {
    for (const int head_start : {0, 8, 16}) {
        sweep<void>([head_start](Stage& stage) {
            Block& block = lease_in_use(stage);
            for (int step = 0; step < head_start; ++step) stage.step();
            Trial<void> trial{stage.last_lease->revoke(), [&stage, &block](const Ending&, void*) {
                                  insist(block.reused() && leases_of(stage.near) == 0,
                                         "a revoked lease was never fenced");
                              }};
            stage.ledger.reuse_when_idle(block);
            return trial;
        });
    }
}

TEST(Sweep, Ended) {
    sweep<LeaseEnd>([](Stage& stage) {
        Block& block = lease_in_use(stage);
        return Trial<LeaseEnd>{
            stage.last_lease->ended(), [&stage, &block](const Ending& ending, const LeaseEnd*) {
                insist(block.reused(), "a lease outlives its peer's last use");
                insist(
                    !ending.gentle() || stage.simulation.run(stage.last_lease->ended()) == LeaseEnd::released,
                    "cancelling ended() ended the lease");
            }};
    });
}

}  // namespace
}  // namespace belay::test
