// What the kernel says of network interfaces and RDMA devices, without opening any.
#pragma once

#include "base/socket.hpp"

#include <filesystem>
#include <string>

namespace belay::detail {

/// The network interface that has this address; empty if none has.
BELAY_API std::string interface_with(const SocketAddress& local);

/// The RDMA port behind a RoCE or IPoIB interface, as "DEVICE:PORT"; empty if there is none.
BELAY_API std::string rdma_port_of(const std::string& interface, const std::filesystem::path& sysfs = "/sys");

/// "efa" or "cxi" if the machine has an EFA or Slingshot device, which only libfabric can drive; or else
/// empty.
BELAY_API std::string fabric_only_provider(const std::filesystem::path& sysfs = "/sys");

}  // namespace belay::detail
