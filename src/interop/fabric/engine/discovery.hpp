#pragma once

#include <belay/fabric/endpoint.hpp>

#include "drivers/ofi/discovery.hpp"
#include "interop/fabric/common.hpp"

#include <vector>

namespace belay::fabric::detail {

namespace ofi = belay::detail::ofi;

enum class Role { initiator, target };

std::vector<Domain> list_domains();

/// Returns the provider that `options` asks for.
/// Errors: invalid_argument; unsupported, with what there is instead.
ofi::Provider find_provider(const EndpointOptions& options, Role role);

}  // namespace belay::fabric::detail
