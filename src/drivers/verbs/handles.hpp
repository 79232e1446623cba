#pragma once

#include <belay/error.hpp>

#include "base/fork.hpp"

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <string_view>

namespace belay::detail::verbs {

/// A forked child shares its parent's device objects, and must not destroy them.
template <auto Destroy>
struct Destroyer {
    template <class T>
    void operator()(T* object) const noexcept {
        if (!fork_guard.inherited()) Destroy(object);
    }
    ForkGuard fork_guard;
};

inline int free_window(ibv_mw* window) { return ibv_dealloc_mw(window); }

using Context = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using MemoryRegion = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using Window = std::unique_ptr<ibv_mw, Destroyer<free_window>>;
using CompletionChannel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using Cq = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using Qp = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;

/// The failure of a verb. Where the locked-memory limit may be the cause, it says so.
Error device_failure(std::string_view device, std::string_view action, int number = errno);

}  // namespace belay::detail::verbs
