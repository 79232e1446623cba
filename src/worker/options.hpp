#pragma once

#include <belay/options.hpp>

namespace belay::detail {

/// Returns `options`, or throws `invalid_argument` with the first setting that is out of range.
Options validated(Options options);

}  // namespace belay::detail
