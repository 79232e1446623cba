#pragma once

#include "interop/fabric/backend.hpp"

#include <memory>

namespace belay::fabric::detail {

/// `options` has been checked, and its defaults filled in.
std::shared_ptr<Backend> start_service(Options options);
std::unique_ptr<TargetBackend> start_target(const EndpointOptions& options);

}  // namespace belay::fabric::detail
