#pragma once

#include "transport/link.hpp"
#include "transport/sim/world.hpp"

namespace belay::detail::sim {

/// What a simulated link can do. All the links of one end of a connection have the same.
struct Limits {
    /// They come from the seed. On a rail of limited speed, which is there to be timed, they are the
    /// greatest.
    static Limits draw(World& world, bool timed) {
        using Order = RailTraits::Order;
        Random& random = world.random;
        const SimulationOptions& options = world.options();
        const auto up_to = [&](std::size_t most) { return timed ? most : random.one_to(most); };
        Limits limits{.depth = up_to(options.queue_depth)};
        const bool reorders = random.chance(options.reordering);
        Order order = Order::writes_and_atomics;
        if (reorders) order = random.one_in(4) ? Order::writes : Order::none;
        limits.rail = {.max_requests = limits.depth,
                       .max_request_bytes = options.piece_size * up_to(4),
                       .max_request_extents = up_to(8),
                       .order = order,
                       .frames_overtake = reorders,
                       .has_immediates = !reorders};
        if (random.one_in(2)) limits.largest_copied_message = 2 * options.piece_size;
        limits.link.max_payload = options.piece_size * up_to(4);
        limits.link.max_copied_payload =
            random.one_in(4) ? limits.link.max_payload : random.below(options.piece_size);
        return limits;
    }

    std::size_t depth;  ///< The most frames that may be in flight.
    RailTraits rail{};
    LinkLimits link{};
    std::size_t largest_copied_message = SIZE_MAX;
};

}  // namespace belay::detail::sim
