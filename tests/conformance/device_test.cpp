// What only a transport with an RDMA device has to get right.

#include "support/fixture.hpp"

namespace belay::test {
namespace {

class Device : public Conformance {
protected:
    void SetUp() override {
        if (variant.transport != "verbs" || !variant.native()) GTEST_SKIP() << "these are about native verbs";
        if (variant.all_devices) GTEST_SKIP() << "these are about the choice of one device";
    }
};
BELAY_ON_EVERY_VARIANT(Device);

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

}  // namespace
}  // namespace belay::test
