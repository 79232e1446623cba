// What the library loads for devices() and raw connections.
#pragma once

#include <belay/verbs/devices.hpp>

#include <memory>

namespace belay {
struct VerbsOptions;
}  // namespace belay

namespace belay::detail {
class Loop;
class Transport;
}  // namespace belay::detail

namespace belay::detail::verbs {

namespace api = belay::verbs;

class QueueEvents;
class Queues;
class Rendezvous;

/// The `verbs` module, besides its transport.
struct Module {
    std::vector<api::DeviceInfo> (*list_devices)();
    /// On the device that `rendezvous` has found, or, if that is null, the one that `options` choose.
    /// `transport` is the worker's from this module, with which the queues share what they can.
    std::unique_ptr<Queues> (*open_queues)(Transport& transport, const VerbsOptions& options,
                                           const Rendezvous* rendezvous, QueueEvents& events);
};

/// The `rdmacm` module: one of its own, so that nothing else needs librdmacm.
struct RdmacmModule {
    std::unique_ptr<Rendezvous> (*make_rendezvous)(Loop& loop);
};

// Each is loaded on first use. They throw `unsupported`, with the remedy.

const Module& verbs_module();
const RdmacmModule& rdmacm_module();

}  // namespace belay::detail::verbs
