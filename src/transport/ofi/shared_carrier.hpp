#pragma once

#include "transport/ofi/shared_endpoint.hpp"

namespace belay::detail::ofi {

/// Makes a carrier that has one seat of `endpoint`. Returns null if there is none to be had.
std::unique_ptr<Carrier> make_shared_carrier(const std::shared_ptr<SharedEndpoint>& endpoint);

}  // namespace belay::detail::ofi
