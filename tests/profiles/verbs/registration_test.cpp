// Long registrations are made and undone on other threads.
#include "profiles/verbs/rig.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

namespace belay::test {
namespace {

class LongRegistrations : public testing::WithParamInterface<const char*>, public Profiled {
public:
    LongRegistrations() : Profiled(GetParam()) {
        device_log().before_pinning = [gate = gate_, loop = std::this_thread::get_id()](std::size_t pinned) {
            if (pinned < size || !gate->closed) return 0;
            if (std::this_thread::get_id() == loop) {
                ADD_FAILURE() << "the loop's thread would wait";
                return 0;
            }
            ++gate->waiting;
            gate->closed.wait(true);
            --gate->waiting;
            return gate->error.exchange(0);
        };
    }

protected:
    static constexpr std::size_t size = 10 * mib;

    void TearDown() override {
        open_gate();
        memory = {};
        Profiled::TearDown();
    }
    void close_gate() { gate_->closed = true; }
    void open_gate(int error = 0) {
        gate_->error = error;
        gate_->closed = false;
        gate_->closed.notify_all();
    }
    /// Whether another thread is at the gate, and the loop serves meanwhile.
    template <class T>
    Check waits_aside(const Operation<T>& operation) {
        until([this] { return gate_->waiting > 0; });
        if (const Check check = still_connected(); !check) return check;
        return operation.ready() ? testing::AssertionFailure() << "it did not wait"
                                 : testing::AssertionSuccess();
    }
    static std::ptrdiff_t long_registrations() {
        return std::ranges::count(logged().registrations, size, &DeviceLog::Registration::size);
    }

    std::weak_ptr<void> owner;
    Buffer memory = adopted(size, &owner);

private:
    struct Gate {
        std::atomic<bool> closed = true;
        std::atomic<int> waiting = 0, error = 0;
    };
    std::shared_ptr<Gate> gate_ = std::make_shared<Gate>();
};
INSTANTIATE_TEST_SUITE_P(, LongRegistrations, testing::Values("mlx5", "bnxt_re"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(LongRegistrations, ALeaseWaitsForItsKeyAndSoDoesItsFence) {
    connect();
    Operation<Lease> lending = server.lend(memory);
    EXPECT_TRUE(waits_aside(lending));
    open_gate();
    Loan loan{get(std::move(lending)), {}};
    loan.region = get(client.open(loan.lease.token()));
    EXPECT_TRUE(loan.lease.native());
    EXPECT_TRUE(lands(loan, memory, kib, 1));

    close_gate();
    Operation<void> revoke = loan.lease.revoke();
    if (loan.lease.fence() == Fence::registration) {
        EXPECT_TRUE(waits_aside(revoke));
        EXPECT_TRUE(memory.busy());
        open_gate();
    }
    get(std::move(revoke));
}

TEST_P(LongRegistrations, TransfersAndLeasesOfOneRegionShareOne) {
    server_options.verbs.shared_keys = true;
    connect();
    const Buffer target = adopted(4 * kib);
    const Lease lease = get(client.lend(target));
    const RemoteRegion region = get(server.open(lease.token()));
    write_pattern(memory.mutable_bytes().first(4 * kib), 1);
    Operation<void> write = server.write(memory.slice(0, 4 * kib), region);
    std::vector<Operation<void>> offers;
    while (offers.size() < 20) offers.push_back(server.offer(memory, {.access = Access::read}));
    EXPECT_TRUE(waits_aside(write));
    open_gate();
    get(std::move(write));
    get_all(offers);
    EXPECT_TRUE(has_pattern(target.bytes(), 4 * kib, 1));
    EXPECT_EQ(long_registrations(), server.info().fence == Fence::window ? 1 : 2);
}

TEST_P(LongRegistrations, ARequestedRegionIsGrantedOnceItIsRegistered) {
    connect();
    Operation<RemoteRegion> request = client.request_region(size);
    EXPECT_TRUE(waits_aside(request));
    open_gate();
    get(client.write(patterned(*client_worker, kib, 1), get(std::move(request))));
    EXPECT_EQ(server.counters().bytes_written_by_peer, 0U);
}

TEST_P(LongRegistrations, ACancelIsPromptAndTheMemoryOutlivesTheRegistration) {
    connect();
    const Loan loan = share(adopted(4 * kib));
    Operation<void> write = client.write(memory.slice(0, 4 * kib), loan.region);
    Operation<Lease> lending = server.lend(std::exchange(memory, {}));
    EXPECT_TRUE(waits_aside(lending));
    lending.cancel();
    write.cancel();
    EXPECT_TRUE(has_failed(std::move(lending), Errc::cancelled));
    EXPECT_TRUE(has_failed(std::move(write), {Errc::cancelled, Effect::none}));
    EXPECT_TRUE(still_connected());
    EXPECT_FALSE(owner.expired());
    open_gate();
    until([this] { return owner.expired(); });
}

TEST_P(LongRegistrations, TheEndOfTheConnectionFailsTheLend) {
    connect();
    Operation<Lease> lending = server.lend(memory);
    EXPECT_TRUE(waits_aside(lending));
    client.abort();
    EXPECT_TRUE(fails(std::move(lending), Errc::peer_lost));
}

TEST_P(LongRegistrations, ARegionCountsAgainstItsPeerWhileItIsRegistered) {
    server_options.peer_memory_limit = size;
    connect();
    EXPECT_TRUE(fails(client.request_region(size, {.lifetime = 1ns}), Errc::revoked));
    EXPECT_TRUE(fails(client.request_region(size, {.lifetime = 1ns}), Errc::out_of_memory));
    open_gate();
    until([this] { return server_worker->stats().bytes_for_peers == 0; });
}

TEST_P(LongRegistrations, AWorkerThatIsGoingStillFinishesAWriteAndAFence) {
    client_options.linger = 2s;
    server_options.linger = 0s;
    open_gate();
    connect();
    const Buffer target = adopted(4 * kib);
    const Loan loan = share(target);
    Lease unanswered = get(server.lend(std::exchange(memory, {})));
    const RemoteRegion held = get(client.open(unanswered.token()));

    const Buffer source = adopted(size);
    write_pattern(source.mutable_bytes().first(4 * kib), 1);
    client.write(source.slice(0, 4 * kib), loan.region).detach();
    client_worker.reset();
    EXPECT_TRUE(has_pattern(target.bytes(), 4 * kib, 1));
    server_worker.reset();
    EXPECT_TRUE(owner.expired());
}

TEST_P(LongRegistrations, AShortageIsToldToWhoeverWaits) {
    connect();
    const Loan loan = share(adopted(4 * kib));
    const auto hits_the_limit = [this](auto operation) {
        EXPECT_TRUE(waits_aside(operation));
        open_gate(ENOMEM);
        const Check check = fails(std::move(operation), {Errc::out_of_memory, Effect::none});
        close_gate();
        return check;
    };
    EXPECT_TRUE(hits_the_limit(server.lend(memory)));
    get(server_worker->settled(memory));
    EXPECT_TRUE(hits_the_limit(server.offer(memory)));
    get(server_worker->settled(memory));
    EXPECT_TRUE(hits_the_limit(client.write(memory.slice(0, 4 * kib), loan.region)));
}

TEST_P(LongRegistrations, MemoryThatCannotBePinnedTakesTheCheckedPath) {
    connect();
    Operation<Lease> lending = server.lend(memory);
    EXPECT_TRUE(waits_aside(lending));
    open_gate(EFAULT);
    Loan loan{get(std::move(lending)), {}};
    EXPECT_EQ(loan.lease.fence(), Fence::owner);
    loan.region = get(client.open(loan.lease.token()));
    EXPECT_TRUE(lands(loan, memory, kib, 1));
}

}  // namespace
}  // namespace belay::test
