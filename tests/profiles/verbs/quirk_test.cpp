// What devices claim, refuse and demand.
#include "profiles/verbs/rig.hpp"

#include <belay/verbs.hpp>

namespace belay::test {
namespace {

using Quirks = OnEachProfile;
BELAY_ON_EACH_PROFILE(Quirks);

TEST_P(Quirks, WindowsAreUsedOnlyWhereTheyWork) {
    const bool work = GetParam().windows == Profile::Windows::work;
    EXPECT_EQ(verbs::devices().front().memory_windows, work);
    connect();
    EXPECT_EQ(server.info().fence, work ? Fence::window : Fence::registration);
    const Buffer memory = adopted(4 * kib);
    const Loan loan = share(memory);
    EXPECT_EQ(loan.lease.fence(), server.info().fence);
    EXPECT_TRUE(lands(loan, memory, 4 * kib, 1));
}

TEST_P(Quirks, WritesAndMessagesArriveOnBothSidesOfTheInlineSize) {
    connect();
    const Buffer memory = adopted(kib);
    const Loan loan = share(memory);
    for (const std::size_t size : {1U, 32U, 33U, 64U, 65U, 101U, 102U, 256U, 257U}) {
        EXPECT_TRUE(lands(loan, memory, size, size));
        get(client.send(pattern(size, size)));
        EXPECT_TRUE(brings(server.receive(), size, size));
    }
}

TEST_P(Quirks, AnInlineSizeBeyondTheDevicesIsRefusedWithItsLimit) {
    client_options.verbs.inline_size = 1024;
    listen();
    const std::string limit = "allows at most " + std::to_string(GetParam().inline_size);
    EXPECT_TRUE(fails(client_worker->connect(listener.address()), {Errc::unsupported, limit}));
}

TEST_P(Quirks, AtomicsWorkWithOrWithoutTheDevices) {
    connect();
    const Buffer word = adopted(8);
    const Loan loan = share(word, {.access = Access::all});
    EXPECT_EQ(get(client.fetch_add(loan.region, 5)), 0U);
    EXPECT_EQ(get(client.compare_exchange(loan.region, 5, 7)), 5U);
    EXPECT_EQ(server.counters().atomics_by_peer, GetParam().has_atomics ? 0U : 2U);
}

TEST_F(OnBnxt, MemoryBeyondTheLongestRegistrationStillServes) {
    connect();
    const Buffer vast = reserved(current_profile().longest_registration + mib);
    const Buffer lent = vast.slice(0, 4 * kib), local = vast.slice(mib, 4 * kib);
    const Loan loan = share(lent);
    EXPECT_TRUE(loan.lease.native());
    write_pattern(local.mutable_bytes(), 1);
    get(client.write(local, loan.region));
    EXPECT_TRUE(has_pattern(lent.bytes(), 4 * kib, 1));

    EXPECT_FALSE(get(server.lend(vast)).native());
    EXPECT_TRUE(fails(server.lend(vast, {.path = Path::native}), {Errc::unsupported, "its limit is"}));
}

class OnVirtualFunction : public Profiled {
public:
    OnVirtualFunction() : Profiled("mlx5_vf") {}
};

TEST_F(OnVirtualFunction, PacketsHaveTheGlobalHeaderAndTheInterfacesPartition) {
    connect();
    EXPECT_TRUE(contains(client.info().reason, "InfiniBand"));
    EXPECT_TRUE(still_connected());
    EXPECT_EQ(logged().partition_index, 1U);
}

TEST_F(OnVirtualFunction, ThePartitionOfTheOptionsComesFirst) {
    set_verbs(&VerbsOptions::partition_key, 0xffff);
    connect();
    EXPECT_EQ(logged().partition_index, 0U);
}

}  // namespace
}  // namespace belay::test
