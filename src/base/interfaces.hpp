// These ask the kernel about interfaces and RDMA devices. Each returns an empty string if it finds none.
#pragma once

#include "base/socket.hpp"

#include <filesystem>
#include <string>

namespace belay::detail {

/// Returns the network interface that has this address.
BELAY_API std::string interface_with(const SocketAddress& local);

/// Returns the RDMA port behind a RoCE or IPoIB interface, as "DEVICE:PORT".
BELAY_API std::string rdma_port_of(const std::string& interface, const std::filesystem::path& sysfs = "/sys");

/// Returns "efa" or "cxi" if the machine has an EFA or Slingshot device, which only libfabric can drive.
BELAY_API std::string fabric_only_provider(const std::filesystem::path& sysfs = "/sys");

}  // namespace belay::detail
