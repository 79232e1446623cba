// What the `verbs` module offers besides the transport.
#pragma once

#include <belay/verbs/devices.hpp>

namespace belay::detail::verbs {

struct Module {
    std::vector<belay::verbs::DeviceInfo> (*list_devices)();
};

/// Loads it on first use. Throws `unsupported`, with the remedy.
const Module& verbs_module();

}  // namespace belay::detail::verbs
