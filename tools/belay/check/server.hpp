#pragma once

#include <belay/belay.hpp>

#include <string>

namespace belay::cli::check {

/// Plays the listener's half of each trial for as long as the listener lasts. No client can hold up another.
Task<> serve_checks(Worker& worker, Listener listener, std::string description);

}  // namespace belay::cli::check
