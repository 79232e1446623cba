#pragma once

#include <belay/access.hpp>
#include <belay/verbs/options.hpp>

namespace belay::detail {

/// The fence of a native lease on `verbs`. It is here because diagnostics needs it without the module.
inline Fence verbs_fence(const VerbsOptions& options, bool window_can_serve) noexcept {
    if (options.memory_windows && window_can_serve) return Fence::window;
    return options.shared_keys ? Fence::shared_key : Fence::registration;
}

}  // namespace belay::detail
