#pragma once

#include "transport/carrier/carrier.hpp"
#include "transport/ucx/context.hpp"

namespace belay::detail::ucx {

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Context> context);

}  // namespace belay::detail::ucx
