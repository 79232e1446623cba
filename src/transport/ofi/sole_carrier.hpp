#pragma once

#include "drivers/ofi/domain.hpp"
#include "transport/carrier/carrier.hpp"

namespace belay::detail::ofi {

/// Makes a carrier with an endpoint to itself, for providers on which only closing that stops a transfer.
std::unique_ptr<Carrier> make_sole_carrier(std::shared_ptr<Domain> domain);

}  // namespace belay::detail::ofi
