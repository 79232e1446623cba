#pragma once

#include "drivers/ofi/discovery.hpp"
#include "interop/fabric/backend.hpp"

namespace belay::fabric::detail {

enum class Role { initiator, target };

/// Errors: invalid_argument; unsupported, with a list of what there is instead.
ofi::Provider find_provider(const EndpointOptions& options, Role role);
std::vector<Domain> list_domains();

/// The caller has checked `options`, and filled in their defaults.
std::shared_ptr<ServiceBackend> start_service(Options options);
std::unique_ptr<TargetBackend> start_target(const EndpointOptions& options);

}  // namespace belay::fabric::detail
