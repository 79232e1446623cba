// These ask the kernel about interfaces and RDMA devices. Each returns nothing if it finds none.
#pragma once

#include "base/socket.hpp"

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace belay::detail {

/// Returns the network interface that has this address.
BELAY_API std::string interface_with(const SocketAddress& local);

/// Returns the first address of the subnet in which this host has the address `ip`.
BELAY_API std::optional<SocketAddress::Ip> subnet_of(const SocketAddress::Ip& ip);

/// Returns the addresses at which other hosts might reach a listener on `wildcard`, with its port. The most
/// likely come first.
std::vector<SocketAddress> addresses_behind(const SocketAddress& wildcard, bool takes_ipv4);

/// Returns this host's addresses that have an RDMA port behind them.
BELAY_API std::vector<SocketAddress> rdma_addresses();

BELAY_API bool has_rdma_device(const std::filesystem::path& sysfs = "/sys");

/// Returns the RDMA port behind a RoCE or IPoIB interface, as "DEVICE:PORT".
BELAY_API std::string rdma_port_of(const std::string& interface, const std::filesystem::path& sysfs = "/sys");

/// Returns the index of the GID that has the address `local` on a "DEVICE:PORT", preferring RoCE v2.
BELAY_API std::optional<unsigned> gid_index_of(const SocketAddress& local, const std::string& rdma_port,
                                               const std::filesystem::path& sysfs = "/sys");

/// Returns "efa" or "cxi" if the machine has an EFA or Slingshot device, which only libfabric can drive.
BELAY_API std::string fabric_only_provider(const std::filesystem::path& sysfs = "/sys");

}  // namespace belay::detail
