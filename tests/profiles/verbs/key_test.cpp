// What a lease costs, and that each kind of key is a fence.
#include "profiles/verbs/rig.hpp"

#include <algorithm>
#include <array>

namespace belay::test {
namespace {

TEST_F(OnMlx5, AThousandLeasesTakeFewFirmwareCommands) {
    connect();
    const Buffer memory = adopted(4 * kib), source = adopted(8);
    for (std::uint64_t round = 1; round <= 1000; ++round) {
        Loan loan = share(memory);
        source.store(round);
        get(client.write(source, loan.region));
        get(loan.lease.revoke());
        ASSERT_EQ(memory.load<std::uint64_t>(), round);
        ASSERT_EQ(logged().invalidations, round);
    }
    RecordProperty("firmware_commands", static_cast<int>(logged().firmware_commands));
    EXPECT_LT(logged().firmware_commands, 200U);
}

TEST_F(OnMlx5, WindowsOutliveTheirConnection) {
    connect();
    const Buffer memory = adopted(4 * kib);
    const auto lend_many = [&] {
        std::vector<Loan> loans;
        while (loans.size() < 200) loans.push_back(share(memory));
        EXPECT_TRUE(lands(loans.back(), memory, kib, 1));
        loans.clear();
        get(server_worker->settled(memory));
    };
    lend_many();
    const Link next = link();
    client = next.client;
    server = next.server;
    let_run();
    const std::size_t before = logged().firmware_commands;
    lend_many();
    EXPECT_EQ(logged().firmware_commands, before);
}

TEST_F(OnMlx5, AFenceWaitsForItsInvalidationButNotForEver) {
    server_options.revoke_grace = 500ms;
    connect();
    const Buffer memory = adopted(4 * kib);
    Loan loan = share(memory);
    loan.region = {};
    until([] { return logged().invalidations == 1; });
    device_log().withholds_completions = true;
    Operation<void> revoke = loan.lease.revoke();
    EXPECT_FALSE(revoke.ready());
    EXPECT_TRUE(memory.busy());
    get(std::move(revoke));
    device_log().withholds_completions = false;
    EXPECT_TRUE(still_connected());
}

TEST_F(OnMlx5, MemoryThatIsHandedBackJustBeforeACloseIsStillReceived) {
    connect();
    get(server.offer(patterned(*server_worker, kib, 1)));
    Operation<Buffer> returned = server.receive_buffer();
    client.hand_back(get(client.receive_region())).detach();
    client.abort();
    EXPECT_TRUE(has_pattern(get(std::move(returned)).bytes(), kib, 1));
}

TEST_F(OnBnxt, SharedKeysCostNothingAfterTheFirstLease) {
    server_options.verbs.shared_keys = true;
    connect();
    EXPECT_EQ(server.info().fence, Fence::shared_key);
    const Buffer pool = adopted(256 * kib), source = adopted(8);
    std::size_t after_first = 0;
    for (std::uint64_t round = 0; round < 64; ++round) {
        const Buffer page = pool.slice(round * 4 * kib, 4 * kib);
        Loan loan = share(page);
        source.store(round + 1);
        get(client.write(source, loan.region));
        get(loan.lease.revoke());
        ASSERT_EQ(page.load<std::uint64_t>(), round + 1);
        if (round == 0) after_first = logged().firmware_commands;
    }
    EXPECT_EQ(logged().firmware_commands, after_first);
}

class FarApart : public OnMlx5 {
protected:
    /// Returns how often the cache was registered for three leases of its first page and its last.
    std::ptrdiff_t registrations_for_three_leases(Fence expected) {
        constexpr std::size_t page = 4 * kib;
        const Buffer cache = reserved(std::size_t{40} << 30);
        const std::array<Range, 2> pages{{{0, page}, {cache.size() - page, page}}};
        connect();
        for (std::uint64_t seed = 1; seed <= 3; ++seed) {
            Operation<Lease> lending = server.lend_pages(cache, pages);
            EXPECT_EQ(lending.ready(), seed > 1 && expected == Fence::shared_key);
            Loan loan{get(std::move(lending)), {}};
            EXPECT_EQ(loan.lease.fence(), expected);
            loan.region = get(client.open(loan.lease.token()));
            EXPECT_TRUE(lands(loan, cache, page, seed));
            get(loan.lease.revoke());
        }
        return std::ranges::count(logged().registrations, cache.size(), &DeviceLog::Registration::size);
    }
};

TEST_F(FarApart, PagesThatNoWindowSpansAreRegisteredOnAnotherThread) {
    EXPECT_EQ(registrations_for_three_leases(Fence::registration), 3);
}

TEST_F(FarApart, TheyShareOneKeyByChoice) {
    server_options.verbs.shared_keys = true;
    EXPECT_EQ(registrations_for_three_leases(Fence::shared_key), 1);
}

class Fences : public OnEachProfile {
protected:
    void refuse_a_late_write() {
        server_options.revoke_grace = 20ms;
        connect();
        const Buffer memory = adopted(mib), late = patterned(*client_worker, mib, 1);
        Loan loan = share(memory);
        ASSERT_TRUE(lands(loan, memory, mib, 2));
        stall(client_worker);
        get(loan.lease.revoke());
        fill(memory, canary);
        // The client has not been polled, so it knows of no recall, and its device is given the stale key.
        const auto written = [] {
            std::size_t total = 0;
            for (const DeviceLog log = logged(); const auto& [queue_pair, bytes] : log.bytes_written)
                total += bytes;
            return total;
        };
        const std::size_t before = written();
        Operation<void> write = client.write(late, loan.region);
        EXPECT_GT(written(), before);
        let_run();
        resume();
        EXPECT_FALSE(finish(std::move(write)));
        EXPECT_TRUE(filled_with(memory.bytes(), canary));
    }
};
BELAY_ON_EACH_PROFILE(Fences);

TEST_P(Fences, ALateWriteIsRefused) { refuse_a_late_write(); }

TEST_P(Fences, ALateWriteIsRefusedWithSharedKeysAndOnEveryQueuePair) {
    server_options.verbs.shared_keys = true;
    set_verbs(&VerbsOptions::queue_pairs, 3);
    refuse_a_late_write();
}

}  // namespace
}  // namespace belay::test
