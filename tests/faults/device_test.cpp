// An RDMA device that is set up badly: several addresses to choose from, or too little locked memory.

#include "faults/footprint.hpp"
#include "faults/peer.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace belay::test {
namespace {

class WithDevice : public Faults {
protected:
    void SetUp() override {
        if (variant.transport != "verbs") GTEST_SKIP() << "this transport uses no RDMA device";
    }
};

using GidChoice = WithDevice;
BELAY_ON_EVERY_VARIANT(GidChoice);

TEST_P(GidChoice, ItIsThatOfTheHandshakesAddressAndTheReasonSaysSo) {
    connect();
    for (const ConnectionInfo& info : {client.info(), server.info()}) {
        ASSERT_EQ(info.devices.size(), 1U);
        EXPECT_TRUE(contains(info.reason, info.devices.front()));
        EXPECT_TRUE(contains(info.reason, test_host() + ", RoCE v2)"));
    }
}

class Prepare : public Faults {
protected:
    void SetUp() override {
        if (!variant.on_device()) GTEST_SKIP() << "nothing is pinned for transfers on this variant";
    }
};
BELAY_ON_EVERY_VARIANT(Prepare);

TEST_P(Prepare, BeforeAnyConnectionItPinsWhatTheFirstTransferNeeds) {
    if (variant.transport != "verbs") ::setenv("BELAY_TRANSPORT", variant.transport.c_str(), 1);
    constexpr std::size_t size = 4 * mib;
    start();
    const Buffer source = adopted(size);
    write_pattern(source.mutable_bytes(), 1);
    const std::size_t at_first = Footprint::now().pinned_bytes;
    get(client_worker->prepare(source));
    EXPECT_GE(Footprint::now().pinned_bytes, at_first + size);

    connect();
    const Buffer memory = adopted(size);
    const Loan loan = share(memory);
    const std::size_t connected = Footprint::now().pinned_bytes;
    get(client.write(source, loan.region));
    EXPECT_LT(Footprint::now().pinned_bytes, connected + size);
    EXPECT_TRUE(has_pattern(memory.bytes(), size, 1));
}

class LockedMemory : public WithDevice {
protected:
    static constexpr rlim_t low = 4 * mib, enough = 8 * mib;

    void SetUp() override {
        WithDevice::SetUp();
        rlimit limit{};
        ::getrlimit(RLIMIT_MEMLOCK, &limit);
        if (!IsSkipped() && limit.rlim_max < enough) GTEST_SKIP() << "the hard limit is below 8 MiB";
    }

    // The limit does not bind a process with CAP_IPC_LOCK, and the kernel refuses verbs to one whose
    // credentials have changed since it opened the device. So a child gives that up before anything else.
    void without_privilege(const std::function<void()>& body) {
        const Process child([&] {
            ASSERT_TRUE(drop_capabilities());
            body();
            wind_down();
            EXPECT_EQ(Footprint::now().pinned_bytes, 0U);
        });
        EXPECT_EQ(exit_status(child), 0);
    }

    static void limit_to(rlim_t bytes) {
        const rlimit limit{bytes, enough};
        ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    }

    static Check names_the_limit(const Error& error, rlim_t bytes) {
        const std::string value = " " + std::to_string(bytes) + " bytes";
        for (const char* words : {"locked-memory limit", value.c_str(), "ulimit -l"}) {
            if (Check check = contains(error.message(), words); !check) return check;
        }
        return testing::AssertionSuccess();
    }

    template <class T>
    Check hits_the_limit(Operation<T> operation, rlim_t bytes) {
        const Result<T> result = finish(std::move(operation));
        const Check check = failed(result, {Errc::out_of_memory, Effect::none});
        return check ? names_the_limit(result.error(), bytes) : check;
    }
};
BELAY_ON_EVERY_VARIANT(LockedMemory);

TEST_P(LockedMemory, ALowLimitIsNamedWithItsValueAndTheRemedy) {
    if (!variant.native()) GTEST_SKIP() << "the checked path pins nothing for a lease or a transfer";
    without_privilege([this] {
        limit_to(low);
        connect();
        const Buffer large = adopted(low), small = adopted(64 * kib);
        write_pattern(large.mutable_bytes(), 1);
        const Loan loan = share(small);
        EXPECT_TRUE(hits_the_limit(server.lend(large), low));
        EXPECT_TRUE(hits_the_limit(server.lend(server_worker->allocate(low)), low));
        EXPECT_TRUE(hits_the_limit(client.write(large.slice(0, small.size()), loan.region), low));
        EXPECT_TRUE(hits_the_limit(client.read(large.slice(0, small.size()), loan.region), low));
        EXPECT_TRUE(hits_the_limit(client.request_region(low), low));
        EXPECT_FALSE(large.busy());
        EXPECT_TRUE(still_connected());

        limit_to(enough);
        get(client.write(large.slice(0, small.size()), loan.region));
        EXPECT_TRUE(has_pattern(small.bytes(), small.size(), 1));
    });
}

TEST_P(LockedMemory, PrepareNamesItAndWorksOnceThereIsRoom) {
    without_privilege([this] {
        limit_to(low);
        connect();
        // With relaxed ordering, it is registered twice.
        const std::size_t size = variant.striped ? low / 4 : low / 2;
        const Buffer first = adopted(size);
        Buffer second = adopted(size);
        get(client_worker->prepare(second));
        const Result<void> result = finish(client_worker->prepare(first));
        ASSERT_TRUE(failed(result, Errc::out_of_memory));
        EXPECT_TRUE(names_the_limit(result.error(), low));

        second = {};
        until([&] { return Footprint::now().pinned_bytes < low / 2; });
        get(client_worker->prepare(first));
    });
}

TEST_P(LockedMemory, ConnectNamesItWhicheverEndRunsOut) {
    without_privilege([this] {
        listen();
        // An end pins about 800 KiB, and the client's comes first.
        for (const rlim_t bytes : {rlim_t{0}, 64 * kib, mib}) {
            limit_to(bytes);
            const Result<Connection> connection = finish(client_worker->connect(listener.address()));
            ASSERT_FALSE(connection);
            EXPECT_TRUE(names_the_limit(connection.error(), bytes));
            EXPECT_TRUE(eventually([] { return Footprint::now().pinned_bytes == 0; }));
        }
        limit_to(low);
        connect();
        EXPECT_TRUE(still_connected());
    });
}

}  // namespace
}  // namespace belay::test
