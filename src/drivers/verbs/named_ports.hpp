#pragma once

#include "drivers/verbs/device.hpp"

namespace belay::detail::verbs {

struct NamedPort {
    bool operator==(const NamedPort&) const = default;

    /// Returns `options`, confined to this port.
    VerbsOptions confine(VerbsOptions options) const;
    /// The first port goes by its device's name alone.
    std::string name() const;

    std::string device;
    unsigned number;
};

/// Returns the ports that VerbsOptions::devices stands for. Throws `invalid_argument` for one that does not
/// exist, with a list of those that do.
std::vector<NamedPort> find_named_ports(const std::vector<std::shared_ptr<Device>>& devices,
                                        const std::vector<std::string>& names);

}  // namespace belay::detail::verbs
