#pragma once

#include <belay/options.hpp>

namespace belay {
struct SimulationOptions;
}  // namespace belay

namespace belay::detail {

/// Returns `options`, or throws `invalid_argument` with the first setting that is out of range.
Options validated(Options options);
SimulationOptions validated(const SimulationOptions& options);
/// Checks the options that a raw connection may have of its own.
void validate(const VerbsOptions& options);

}  // namespace belay::detail
