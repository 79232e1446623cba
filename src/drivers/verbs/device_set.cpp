#include "drivers/verbs/device_set.hpp"

#include <algorithm>

namespace belay::detail::verbs {

namespace {

std::function<void(Region&)> registrar_for(std::shared_ptr<Device> device, const VerbsOptions& options) {
    return [device = std::move(device), relaxed = options.relaxed_ordering](Region& region) {
        device->registration_of(region);
        if (relaxed) device->registration_of(region, {.relaxed = true});
    };
}

}  // namespace

DeviceSet::DeviceSet(Loop& loop) : loop_(loop) {
    try {
        devices_ = Device::open_all();
    } catch (const Exception&) {  // route_from() tries again, and reports it.
    }
}

Route DeviceSet::route_from(const SocketAddress& local, const VerbsOptions& options) {
    // A monitor stays until it has told the user of its device's failure.
    std::erase_if(in_use_, [](const auto& entry) { return entry.second->device_failed(); });
    const auto failed = [](const std::shared_ptr<Device>& device) {
        return device->events().device_failed();
    };
    try {
        if (!devices_.empty() && std::ranges::none_of(devices_, failed))
            return find_route(devices_, local, options);
    } catch (const Exception&) {  // The device that is needed may have been added since.
    }
    devices_ = Device::open_all();
    return find_route(devices_, local, options);
}

std::vector<NamedPort> DeviceSet::named_ports(const VerbsOptions& options) {
    try {
        if (!devices_.empty()) return named_ = find_named_ports(devices_, options.devices);
    } catch (const Exception&) {  // The device that is named may have been added since.
    }
    // A name that once was a device is no mistake, and its loss must not keep the others from serving.
    if (!named_.empty()) return named_;
    try {
        devices_ = Device::open_all();
    } catch (const Exception& exception) {
        if (exception.code() != Errc::unsupported) throw;
        devices_.clear();
    }
    return named_ = find_named_ports(devices_, options.devices);
}

const std::shared_ptr<Monitor>& DeviceSet::use(const std::shared_ptr<Device>& device) {
    auto known = in_use_.find(device);
    if (known == in_use_.end()) known = in_use_.emplace(device, Monitor::start(loop_, device)).first;
    return known->second;
}

QueuePairResources DeviceSet::resources_for(Route route, const Settings& settings) {
    std::shared_ptr<Monitor> monitor = use(route.device);
    std::shared_ptr<CompletionQueue> completions = completion_queue(route.device, settings);
    return {std::move(route), settings, std::move(completions), std::move(monitor)};
}

void DeviceSet::collect_registrars(std::vector<std::function<void(Region&)>>& registrars) const {
    for (const auto& entry : in_use_) {
        if (!entry.second->device_failed())
            registrars.push_back(registrar_for(entry.first, loop_.options().verbs));
    }
}

void DeviceSet::collect_likely_registrars(std::vector<std::function<void(Region&)>>& registrars,
                                          const VerbsOptions& options) const {
    const std::vector<NamedPort> named =
        named_.empty() ? find_named_ports(devices_, options.devices) : named_;
    for (const std::shared_ptr<Device>& device : devices_) {
        const bool allowed = named.empty()
                                 ? options.device.empty() || options.device == device->name()
                                 : std::ranges::count(named, device->name(), &NamedPort::device) != 0;
        if (allowed && has_active_port(device)) registrars.push_back(registrar_for(device, options));
    }
}

// Connections share a completion queue until it is full. It goes with the last of them.
std::shared_ptr<CompletionQueue> DeviceSet::completion_queue(const std::shared_ptr<Device>& device,
                                                             const Settings& settings) {
    Monitor& monitor = *use(device);
    for (const std::shared_ptr<CompletionQueue>& queue : monitor.healthy_queues()) {
        if (queue->capacity() == settings.completion_queue_depth && queue->has_room(settings.completions()))
            return queue;
    }
    auto queue = std::make_shared<CompletionQueue>(loop_, device, settings.completion_queue_depth);
    monitor.add(queue);
    return queue;
}

}  // namespace belay::detail::verbs
