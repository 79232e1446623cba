#pragma once

#include "transport/sim/router.hpp"
#include "transport/transport.hpp"

namespace belay::detail::sim {

inline constexpr std::string_view transport_name = "sim";

std::unique_ptr<Transport> make_transport(Node& node, Router& router);

}  // namespace belay::detail::sim
