#include "base/interfaces.hpp"

#include "base/distance.hpp"

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

namespace belay::detail {
namespace {

/// The kernel's files, as they are on machines with devices that this one lacks.
class Sysfs : public testing::Test {
protected:
    void TearDown() override { std::filesystem::remove_all(root); }

    void write(const std::string& file, const std::string& text) const {
        std::filesystem::create_directories((root / file).parent_path());
        std::ofstream(root / file) << text << '\n';
    }
    void add_device(const std::string& name, const std::string& driver) const {
        const std::filesystem::path device = root / "class/infiniband" / name / "device";
        std::filesystem::create_directories(device);
        std::filesystem::create_symlink("../../../bus/pci/drivers/" + driver, device / "driver");
    }

    std::filesystem::path root = testing::TempDir() + "belay-sysfs-" + std::to_string(::getpid());
};

TEST_F(Sysfs, OnlyEfaAndSlingshotNeedLibfabric) {
    EXPECT_EQ(fabric_only_provider(root), "");
    add_device("mlx5_0", "mlx5_core");
    EXPECT_EQ(fabric_only_provider(root), "");
    write("class/cxi/cxi0/dev", "236:0");
    EXPECT_EQ(fabric_only_provider(root), "cxi");
    add_device("rdmap16s27", "efa");
    EXPECT_EQ(fabric_only_provider(root), "efa");
}

TEST_F(Sysfs, AnInterfaceLeadsToItsRdmaPort) {
    write("class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth1");
    write("class/infiniband/mlx5_1/ports/2/gid_attrs/ndevs/3", "eth2.100");
    write("class/net/ib0/device/infiniband/mlx4_0/node_type", "1: CA");
    write("class/net/ib0/type", "32");
    write("class/net/ib0/dev_port", "1");
    EXPECT_EQ(rdma_port_of("eth2.100", root), "mlx5_1:2");
    EXPECT_EQ(rdma_port_of("ib0", root), "mlx4_0:2");
    EXPECT_EQ(rdma_port_of("eth0", root), "");
}

TEST_F(Sysfs, AnAddressLeadsToItsGidAndRoceV2IsPreferred) {
    const auto add_gid = [this](const std::string& index, const std::string& gid, const std::string& type) {
        write("class/infiniband/mlx5_0/ports/1/gids/" + index, gid);
        write("class/infiniband/mlx5_0/ports/1/gid_attrs/types/" + index, type);
    };
    const auto index_of = [this](const std::string& host) {
        return gid_index_of(resolve_numeric(host, 0).at(0), "mlx5_0:1", root);
    };
    add_gid("1", "0000:0000:0000:0000:0000:ffff:c000:0201", "RoCE v2");
    add_gid("2", "0000:0000:0000:0000:0000:ffff:c633:6401", "IB/RoCE v1");
    add_gid("3", "0000:0000:0000:0000:0000:ffff:c633:6401", "RoCE v2");
    add_gid("4", "2001:0db8:0000:0000:0000:0000:0000:0001", "IB/RoCE v1");
    EXPECT_EQ(index_of("192.0.2.1"), 1U);
    EXPECT_EQ(index_of("198.51.100.1"), 3U);
    EXPECT_EQ(index_of("2001:db8::1"), 4U);
    EXPECT_EQ(index_of("203.0.113.1"), std::nullopt);
}

TEST_F(Sysfs, ADeviceIsNearestToOneBehindItsOwnSwitchAndFarthestFromAnotherProcessor) {
    const std::string gpu = "devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0";
    write(gpu + "/numa_node", "0");
    const auto distance_to_nic = [&](const std::string& nic, const char* node) {
        write(nic + "/numa_node", node);
        std::filesystem::remove(root / "nic");
        std::filesystem::create_symlink(nic, root / "nic");
        return distance_between_devices(root / "nic", root / gpu);
    };
    EXPECT_EQ(distance_to_nic("devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:01.0/0000:1a:00.0", "0"),
              0U);
    EXPECT_EQ(distance_to_nic("devices/pci0000:16/0000:16:04.0/0000:20:00.0", "0"), 1U);
    EXPECT_EQ(distance_to_nic("devices/pci0000:30/0000:30:02.0/0000:31:00.0", "0"), 1U);
    EXPECT_EQ(distance_to_nic("devices/pci0000:97/0000:97:02.0/0000:98:00.0", "1"), 2U);
    EXPECT_EQ(distance_between_devices(root / "absent", root / gpu), 0U);
}

TEST_F(Sysfs, ADeviceIsFarFromAPageOfAnotherNode) {
    const int page = 1;
    write("unknown/numa_node", "-1");
    EXPECT_EQ(distance_to_page(root / "unknown", &page), 0U);
    if (syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) != 0)
        GTEST_SKIP() << "the kernel does not tell a page's node";
    write("elsewhere/numa_node", "1023");
    EXPECT_EQ(distance_to_page(root / "elsewhere", &page), 1U);
}

TEST(Interfaces, AllOfTheLoopbackNetworkIsOneInterface) {
    EXPECT_EQ(interface_with(resolve_numeric("127.0.0.1", 0).at(0)), "lo");
    EXPECT_EQ(interface_with(resolve_numeric("127.1.2.3", 0).at(0)), "lo");
    EXPECT_EQ(interface_with(resolve_numeric("203.0.113.77", 0).at(0)), "");
}

}  // namespace
}  // namespace belay::detail
