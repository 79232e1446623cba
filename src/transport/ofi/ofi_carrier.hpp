#pragma once

#include "transport/carrier/carrier.hpp"
#include "transport/ofi/domain.hpp"

namespace belay::detail::ofi {

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Domain> domain);

}  // namespace belay::detail::ofi
