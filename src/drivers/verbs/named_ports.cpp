#include "drivers/verbs/named_ports.hpp"

#include "base/failure.hpp"

#include <algorithm>

namespace belay::detail::verbs {

namespace {

std::vector<NamedPort> active_ports_of(const Device& device) {
    std::vector<NamedPort> ports;
    try {
        for (unsigned port = 1; port <= device.attributes().phys_port_cnt; ++port) {
            if (device.query_port(port).state == IBV_PORT_ACTIVE) ports.push_back({device.name(), port});
        }
    } catch (const Exception&) {  // A device that has failed must not hide the others.
    }
    return ports;
}

[[noreturn]] void refuse_name(std::string_view name, const std::vector<std::shared_ptr<Device>>& devices) {
    std::string known;
    for (const std::shared_ptr<Device>& device : devices)
        known += (known.empty() ? "" : ", ") + device->name();
    raise(Errc::invalid_argument, "Options::verbs.devices or BELAY_VERBS_DEVICES names {}, but {}{}", name,
          known.empty() ? "there is no RDMA device here" : "the RDMA devices here are ", known);
}

NamedPort find_port(const std::vector<std::shared_ptr<Device>>& devices, const std::string& name) {
    const std::size_t colon = name.find(':');
    const auto found = std::ranges::find(devices, name.substr(0, colon), &Device::name);
    if (found == devices.end()) refuse_name(name.substr(0, colon), devices);
    const Device& device = **found;
    if (colon == std::string::npos) {
        const std::vector<NamedPort> active = active_ports_of(device);
        return active.empty() ? NamedPort{device.name(), 1} : active.front();
    }
    const auto port = static_cast<unsigned>(std::stoul(name.substr(colon + 1)));
    if (port > device.attributes().phys_port_cnt) {
        raise(Errc::invalid_argument,
              "Options::verbs.devices or BELAY_VERBS_DEVICES names {}, but its last port is {}", name,
              device.attributes().phys_port_cnt);
    }
    return {device.name(), port};
}

}  // namespace

VerbsOptions NamedPort::confine(VerbsOptions options) const {
    options.device = device;
    options.port = number;
    return options;
}

std::string NamedPort::name() const { return number == 1 ? device : fmt::format("{}:{}", device, number); }

std::vector<NamedPort> find_named_ports(const std::vector<std::shared_ptr<Device>>& devices,
                                        const std::vector<std::string>& names) {
    std::vector<NamedPort> ports;
    for (const std::string& name : names) {
        if (name == "all") {
            for (const std::shared_ptr<Device>& device : devices)
                std::ranges::copy(active_ports_of(*device), std::back_inserter(ports));
        } else if (NamedPort port = find_port(devices, name); std::ranges::count(ports, port) == 0) {
            ports.push_back(std::move(port));
        }
    }
    return ports;
}

}  // namespace belay::detail::verbs
