// libfabric reads its settings from the environment alone, and only once. Call these before anything else of
// it. They are safe while other threads read the environment.
#pragma once

#include <belay/options.hpp>

namespace belay::detail::ofi {

/// Puts `options.settings`, and what this machine's devices need, in the environment.
/// Errors: invalid_argument for a malformed name.
void set_environment(const OfiOptions& options);

/// EFA would reach a peer on this host through the shm provider, which cannot be fenced.
void keep_efa_from_shared_memory();

}  // namespace belay::detail::ofi
