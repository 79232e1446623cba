#include "connection/leases/leases.hpp"

#include "part_rig.hpp"
#include "thrown.hpp"

namespace belay::detail {
namespace {

class LeasesAlone : public PartTest {
protected:
    Ref<OwnedLease> lend(Leases& leases, const Buffer& memory, Path path = Path::automatic) {
        const Range whole{0, memory.size()};
        Ref<OwnedLease> lease =
            leases.lender.lend(memory, {&whole, 1}, {.path = path}, OwnedLease::Keeper::user);
        leases.on_control(wire::Kind::open, bytes_of(wire::Open{.token = lease->token()}));
        leases.responder.step();
        return lease;
    }
    void release(Leases& leases, const OwnedLease& lease) {
        leases.on_control(wire::Kind::release,
                          bytes_of(wire::AboutLease{.kind = wire::Kind::release, .lease = lease.id()}));
    }
};

TEST_F(LeasesAlone, ANativeLeaseIsFencedWhenThePeerAnswersTheRecall) {
    ManualRail rail;
    Leases leases(*context, &rail, 0);
    const Buffer memory = host_memory();
    const Ref<OwnedLease> lease = lend(leases, memory);
    EXPECT_NE(wire::parse<wire::Grant>(link.frames.back().head).flags & wire::Grant::has_key, 0U);

    const Operation<void> revoke = lease->revoke();
    EXPECT_EQ(link.frames.back().kind(), wire::Kind::recall);
    EXPECT_FALSE(revoke.ready());
    EXPECT_TRUE(memory.busy());
    release(leases, *lease);
    EXPECT_TRUE(revoke.ready());
    EXPECT_FALSE(memory.busy());
}

TEST_F(LeasesAlone, MemoryStaysHeldForAsLongAsTheFenceFails) {
    ManualRail rail;
    Leases leases(*context, &rail, 0);
    const Buffer memory = host_memory();
    const Ref<OwnedLease> lease = lend(leases, memory);
    rail.can_stop = false;
    const Operation<void> revoke = lease->revoke();
    release(leases, *lease);
    EXPECT_FALSE(revoke.ready());
    EXPECT_TRUE(memory.busy());

    rail.can_stop = true;
    host->run_until_ready(*Internals::state(revoke));
    EXPECT_FALSE(memory.busy());
}

TEST_F(LeasesAlone, ACheckedWriteLandsOnlyWhileItsLeaseLasts) {
    Leases leases(*context, nullptr, 0);
    const Buffer memory = host_memory();
    const Ref<OwnedLease> lease = lend(leases, memory);
    wire::WithRanges<wire::Write> frame;
    frame.add({16, 8});
    const ConstBytes head = frame.finish({.flags = wire::Write::wants_reply, .lease = lease->id()});
    EXPECT_EQ(leases.responder.on_write(head, 8).base, memory.bytes().data());

    EXPECT_TRUE(lease->revoke().ready());
    EXPECT_FALSE(leases.responder.may_place(true));
    leases.responder.on_write_placed();
    leases.responder.step();
    EXPECT_EQ(wire::parse<wire::Reply>(link.frames.back().head).status,
              static_cast<std::uint32_t>(Errc::revoked));
}

TEST_F(LeasesAlone, AnOlderPeerGetsNoKeyToDeviceMemoryNorAFlagThatItDoesNotKnow) {
    ManualRail rail({.gpu_path = RailTraits::GpuPath::nic});
    const auto with_older_peer = make_ref<LoneContext>(*host, link, 0);
    Leases leases(*with_older_peer, &rail, 0);
    EXPECT_EQ(test::thrown_by([&] { lend(leases, device_memory(), Path::native); }), Errc::unsupported);
    const Ref<OwnedLease> lease = lend(leases, device_memory());
    EXPECT_FALSE(lease->native());
    EXPECT_EQ(wire::parse<wire::Grant>(link.frames.back().head).flags, 0U);
    release(leases, *lease);
}

}  // namespace
}  // namespace belay::detail
