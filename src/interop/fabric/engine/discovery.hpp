// Asking libfabric what it has.
#pragma once

#include <belay/fabric/endpoint.hpp>

#include "interop/fabric/common.hpp"
#include "transport/ofi/handles.hpp"

#include <vector>

namespace belay::fabric::detail {

namespace ofi = belay::detail::ofi;

enum class Role { initiator, target };

std::vector<Domain> list_domains();

/// The description of the endpoint that `options` asks for.
/// Errors: invalid_argument; unsupported, with what there is instead.
ofi::Handle<fi_info> find_endpoint(const EndpointOptions& options, Role role);

}  // namespace belay::fabric::detail
