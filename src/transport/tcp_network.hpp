#pragma once

#include "runtime/loop.hpp"
#include "transport/network.hpp"

namespace belay::detail {

std::unique_ptr<Network> make_tcp_network(Loop& loop);

}  // namespace belay::detail
