#pragma once

#include "transport/transport.hpp"

namespace belay::detail {

/// Rings and direct copies in memory files, between processes of one user on one host.
std::unique_ptr<Transport> make_shm_transport(Loop& loop);

}  // namespace belay::detail
