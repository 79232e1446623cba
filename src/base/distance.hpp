// How far a device is from memory: 0 if it is beside it, 1 across a processor, and 2 across a second one.
#pragma once

#include <belay/detail/export.hpp>

#include <string>

namespace belay::detail {

constexpr unsigned farthest = 2;

/// Each is a PCI device's folder in sysfs, or a link to it. What cannot be told counts as near.
BELAY_API unsigned distance_between_devices(const std::string& one, const std::string& other);
/// Goes by the NUMA node of the page at `address`.
BELAY_API unsigned distance_to_page(const std::string& device, const void* address);

}  // namespace belay::detail
