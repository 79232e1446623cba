// What only a transport with an RDMA device has to get right.

#include "support/fixture.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace belay::test {
namespace {

class Device : public Conformance {
protected:
    void SetUp() override {
        if (!variant.on_device()) GTEST_SKIP() << "no RDMA device reaches the memory in this variant";
    }
};
BELAY_ON_EVERY_VARIANT(Device);

// The limit does not bind a process with CAP_IPC_LOCK.
void limit_locked_memory(rlim_t bytes) {
    const rlimit limit{bytes, bytes};
    ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(::syscall(SYS_capset, &header, none.data()), 0);
}

TEST_P(Device, TheGidIsThatOfTheHandshakesAddressAndTheReasonSaysSo) {
    connect();
    for (const ConnectionInfo& info : {client.info(), server.info()}) {
        ASSERT_EQ(info.devices.size(), 1U);
        EXPECT_TRUE(contains(info.reason, info.devices.front()));
    }
    EXPECT_TRUE(contains(server.info().reason, test_host() + ", RoCE v2)"));
}

TEST_P(Device, AnAddressThatNoDeviceHasIsRefusedWithOneThatWouldDo) {
    start();
    EXPECT_TRUE(throws([&] { server_worker->listen("verbs://127.0.0.1:0"); },
                       {Errc::unsupported, "no RDMA device has the address 127.0.0.1"}));
}

TEST_P(Device, ANamedDeviceServesAHandshakeOnAnotherNetwork) {
    connect();
    client_options.verbs.device = server_options.verbs.device = server.info().devices.front();
    wind_down();

    start();
    listener = server_worker->listen("verbs://127.0.0.1:0");
    Link named = link();
    EXPECT_EQ(named.client.info().devices, std::vector{client_options.verbs.device});
    EXPECT_TRUE(talks(named.client, named.server));
}

TEST_P(Device, ALowLockedMemoryLimitIsNamedWithItsValueAndTheRemedy) {
    // The kernel refuses verbs to a process whose credentials have changed since it opened the device.
    const Process child([this] {
        limit_locked_memory(8 * mib);
        connect();
        const Result<Lease> lease = finish(server.lend(server_worker->allocate(16 * mib)));
        for (const char* words : {"locked-memory limit", "8388608", "ulimit -l"}) {
            EXPECT_TRUE(failed(lease, {Errc::out_of_memory, words}));
        }
        EXPECT_TRUE(still_connected());
    });
    EXPECT_EQ(exit_status(child), 0);
}

}  // namespace
}  // namespace belay::test
