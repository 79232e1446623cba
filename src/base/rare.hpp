#pragma once

/// Keeps a function that seldom runs out of the paths that run for every operation, flattened ones too.
#define BELAY_RARE [[gnu::cold, gnu::noinline]]
