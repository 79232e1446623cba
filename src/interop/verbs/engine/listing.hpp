#pragma once

#include <belay/verbs/devices.hpp>

namespace belay::detail::verbs {

std::vector<belay::verbs::DeviceInfo> list_devices();

}  // namespace belay::detail::verbs
