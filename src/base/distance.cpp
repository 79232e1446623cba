#include "base/distance.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace belay::detail {

namespace {

// It is negative if the machine has no nodes.
int numa_node_of(const std::filesystem::path& device) {
    int node = -1;
    std::ifstream(device / "numa_node") >> node;
    return node;
}

}  // namespace

// A device's path goes through its root complex, its root port and its switches, as in
// /sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0.
unsigned distance_between_devices(const std::string& one, const std::string& other) {
    std::error_code absent;
    const std::filesystem::path first = std::filesystem::canonical(one, absent);
    const std::filesystem::path second = std::filesystem::canonical(other, absent);
    if (first.empty() || second.empty()) return 0;
    const auto shared_end = std::mismatch(first.begin(), first.end(), second.begin(), second.end()).first;
    const auto root_complex = std::find_if(first.begin(), shared_end, [](const std::filesystem::path& part) {
        return part.native().starts_with("pci");
    });
    if (std::distance(root_complex, shared_end) > 1) return 0;
    return numa_node_of(first) == numa_node_of(second) ? 1 : farthest;
}

unsigned distance_to_page(const std::string& device, const void* address) {
    const int device_node = numa_node_of(device);
    int page_node = 0;
    if (device_node < 0 ||
        syscall(SYS_get_mempolicy, &page_node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) != 0)
        return 0;
    return page_node == device_node ? 0 : 1;
}

}  // namespace belay::detail
