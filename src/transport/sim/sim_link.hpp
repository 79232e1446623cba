#pragma once

#include "transport/sim/limits.hpp"
#include "transport/sim/router.hpp"

namespace belay::detail::sim {

std::unique_ptr<Link> make_link(Loop& loop, Device& device, const Router& router, const Limits& limits);

}  // namespace belay::detail::sim
