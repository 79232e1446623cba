#pragma once

#include "drivers/verbs/monitor.hpp"
#include "drivers/verbs/named_ports.hpp"

namespace belay::detail {
class Transport;
}  // namespace belay::detail

namespace belay::detail::verbs {

/// What a connection needs to make its queue pair.
struct QueuePairResources {
    Route route;
    Settings settings;
    std::shared_ptr<CompletionQueue> completions;
    std::shared_ptr<Monitor> monitor;
};

/// What one worker's connections share, the transport's and raw ones alike.
class DeviceSet : Immovable {
public:
    /// Opens the devices, which takes long. It leaves the loop alone, so any thread may construct it.
    explicit DeviceSet(Loop& loop);

    Loop& loop() const noexcept { return loop_; }
    /// Calls find_route() with this machine's devices.
    Route route_from(const SocketAddress& local, const VerbsOptions& options);
    /// Calls find_named_ports() with this machine's devices.
    std::vector<NamedPort> named_ports(const VerbsOptions& options);
    /// From now on the worker hears of the device's events, and Worker::prepare() registers with it.
    const std::shared_ptr<Monitor>& use(const std::shared_ptr<Device>& device);
    QueuePairResources resources_for(Route route, const Settings& settings);
    void collect_registrars(std::vector<std::function<void(Region&)>>& registrars) const;
    /// Adds one for each device that `options` allow and that has an active port.
    void collect_likely_registrars(std::vector<std::function<void(Region&)>>& registrars,
                                   const VerbsOptions& options) const;

private:
    std::shared_ptr<CompletionQueue> completion_queue(const std::shared_ptr<Device>& device,
                                                      const Settings& settings);

    Loop& loop_;
    std::vector<std::shared_ptr<Device>> devices_;
    std::vector<NamedPort> named_;
    std::map<std::shared_ptr<Device>, std::shared_ptr<Monitor>> in_use_;
};

/// `transport` must be this module's.
DeviceSet& devices_of(Transport& transport) noexcept;

}  // namespace belay::detail::verbs
