#include "interop/raw.hpp"

namespace belay::test {
namespace {

using DeviceListing = Raw;

TEST_F(DeviceListing, DescribesThePortThatHasTheAddress) {
    EXPECT_EQ(device.problem, "");
    EXPECT_NE(device.guid, 0U);
    EXPECT_TRUE(device.memory_windows);
    EXPECT_NE(device.atomics, verbs::Atomics::none);
    const verbs::PortInfo& port = device.ports.at(0);
    EXPECT_EQ(to_string(port.state), "active");
    EXPECT_EQ(to_string(port.link_layer), "Ethernet");
    EXPECT_GT(port.gigabits_per_second, 0);
    EXPECT_EQ(port.partition_keys, std::vector<std::uint16_t>{0xffff});
    EXPECT_NE(gid.net_device, "");

    start();
    const verbs::Endpoint endpoint = verbs::open(*client_worker).endpoint();
    EXPECT_EQ(endpoint.gid, gid.gid);
    EXPECT_EQ(endpoint.mtu, port.active_mtu);
}

}  // namespace
}  // namespace belay::test
