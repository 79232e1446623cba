#pragma once

#include "drivers/ofi/domain.hpp"
#include "transport/carrier/carrier.hpp"

namespace belay::detail::ofi {

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Domain> domain);

}  // namespace belay::detail::ofi
