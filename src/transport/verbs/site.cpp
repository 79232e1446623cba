#include "transport/verbs/site.hpp"

#include <algorithm>

namespace belay::detail::verbs {

Route Site::route_from(const SocketAddress& local, const VerbsOptions& options) {
    // A device that failed has to be opened again, and one that is named may have been added since.
    const auto failed = [](const std::shared_ptr<Device>& device) {
        return device->events().device_failed();
    };
    const auto named = [&](const std::shared_ptr<Device>& device) {
        return options.device.empty() || device->name() == options.device;
    };
    if (std::ranges::any_of(devices_, failed) || std::ranges::none_of(devices_, named)) {
        devices_ = Device::open_all();
        // A monitor whose connections have yet to hear of the failure lives on in them.
        std::erase_if(in_use_, [&](const auto& entry) { return failed(entry.first); });
    }
    return find_route(devices_, local, options);
}

const std::shared_ptr<Monitor>& Site::use(const std::shared_ptr<Device>& device) {
    auto known = in_use_.find(device);
    if (known == in_use_.end()) known = in_use_.emplace(device, Monitor::start(loop_, device)).first;
    return known->second;
}

Berth Site::berth(Route route, const Settings& settings) {
    std::shared_ptr<Monitor> monitor = use(route.device);
    std::shared_ptr<CompletionQueue> completions = completion_queue(route.device, settings);
    return {std::move(route), settings, std::move(completions), std::move(monitor)};
}

void Site::collect_registrars(std::vector<std::function<void(Region&)>>& registrars) const {
    for (const auto& entry : in_use_)
        registrars.emplace_back([device = entry.first](Region& region) { device->registration_of(region); });
}

// Connections share one until it is full, and it goes with the last of them.
std::shared_ptr<CompletionQueue> Site::completion_queue(const std::shared_ptr<Device>& device,
                                                        const Settings& settings) {
    std::erase_if(queues_, [](const auto& queue) { return queue.expired(); });
    for (const std::weak_ptr<CompletionQueue>& known : queues_) {
        std::shared_ptr<CompletionQueue> queue = known.lock();
        if (&queue->device() == device.get() && queue->capacity() == settings.completion_queue_depth &&
            queue->has_room(settings.completions())) {
            return queue;
        }
    }
    auto queue = std::make_shared<CompletionQueue>(loop_, device, settings.completion_queue_depth);
    queues_.push_back(queue);
    return queue;
}

}  // namespace belay::detail::verbs
