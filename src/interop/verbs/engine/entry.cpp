// The `verbs` module's second entry.
#include "interop/verbs/engine/device_queue_pair.hpp"

namespace belay::detail::verbs {

namespace {

Route route_of(DeviceSet& devices, const CmId& cm_id, const VerbsOptions& options) {
    const VerbsOptions found = cm_id.device();
    if (!options.device.empty() && options.device != found.device) {
        raise(Errc::unsupported, "Options::verbs.device is {}, but the local address {} is on {}",
              options.device, cm_id.local.host(), found.device);
    }
    if (options.port && options.port != found.port)
        refuse_option("port", *options.port, fmt::format("the local address is on port {}", *found.port));
    if (options.first_sequence)
        refuse_option("first_sequence", *options.first_sequence, "librdmacm chooses its own");
    return devices.route_from(cm_id.local, found);
}

std::unique_ptr<RawQueuePair> open_queue_pair(Transport& transport, const VerbsOptions& options,
                                              const CmId* cm_id, QueuePairEvents& events) {
    DeviceSet& devices = devices_of(transport);
    const Route route =
        cm_id != nullptr ? route_of(devices, *cm_id, options) : devices.route_from(SocketAddress(), options);
    const Settings settings(options, route, devices.loop().options().peer_timeout);
    return std::make_unique<DeviceQueuePair>(devices.loop(), devices.resources_for(route, settings), options,
                                             events);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API const Module* BELAY_API_ENTRY() {
    static constexpr Module module{list_devices, open_queue_pair};
    return &module;
}

}  // namespace belay::detail::verbs
