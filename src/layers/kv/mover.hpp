// Carries out a peer's order on the blocks of a grant.
#pragma once

#include <belay/rpc/handler.hpp>

#include "layers/kv/order.hpp"

namespace belay::detail::kv {

/// Some blocks of a pool, as one job has them.
struct Blocks {
    std::shared_ptr<const Cache> cache;
    std::vector<std::size_t> indices;
    std::vector<Buffer> memory;  ///< Of the job's tensors. Each has its hold, and follows its stream.
};

/// Throws unless `order` suits the grant. Returns the grant's blocks that it names.
std::vector<std::size_t> check_order(const Order& order, std::size_t regions, const Blocks& granted,
                                     Access access);

/// Gives the number of bytes that it moved. `blocks` is what check_order() returned. The references must
/// outlive the task.
Task<std::size_t> move_blocks(const Order& order, const Blocks& granted, std::vector<std::size_t> blocks,
                              belay::rpc::Request& request);

}  // namespace belay::detail::kv
