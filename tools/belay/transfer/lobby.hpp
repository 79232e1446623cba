#pragma once

#include "files/payload.hpp"

#include <belay/belay.hpp>

namespace belay::cli {

struct Arrival {
    Connection sender;
    Description description;
};

/// Gives the first client that announces a transfer. Any other is dropped with a warning, and delays nobody.
/// The listener ends with the call, so a second sender is refused instead of left waiting.
Task<Arrival> wait_for_sender(Worker& worker, Listener listener);

}  // namespace belay::cli
