#pragma once

#include <belay/options.hpp>

namespace belay {
struct SimulatedRail;
struct SimulationOptions;
}  // namespace belay

namespace belay::detail {

/// Returns `options` with the environment's, or throws `invalid_argument` with the first that is out of
/// range.
Options validated(Options options);
SimulationOptions validated(const SimulationOptions& options);
SimulatedRail validated(const SimulatedRail& rail);
/// Checks each against its row in the table of named_options.cpp.
void validate(const VerbsOptions& options);

}  // namespace belay::detail
