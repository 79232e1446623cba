#pragma once

#include "drivers/ucx/context.hpp"
#include "transport/carrier/carrier.hpp"

namespace belay::detail::ucx {

std::unique_ptr<Carrier> make_carrier(std::shared_ptr<Context> context, const SocketAddress& local);

}  // namespace belay::detail::ucx
