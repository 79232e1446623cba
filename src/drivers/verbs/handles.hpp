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

/// EIO means that the device was removed, and all of its objects with it.
constexpr bool is_gone(int status) noexcept { return status == 0 || status == EIO; }

/// For a destruction that is a fence. If the device refuses, this returns false and `handle` keeps the
/// object, for another try.
template <class T, auto Destroy>
[[nodiscard]] bool try_destroy(std::unique_ptr<T, Destroyer<Destroy>>& handle) noexcept {
    if (handle && !handle.get_deleter().fork_guard.inherited() && !is_gone(Destroy(handle.get())))
        return false;
    static_cast<void>(handle.release());
    return true;
}

inline int free_window(ibv_mw* window) { return ibv_dealloc_mw(window); }

using Context = std::unique_ptr<ibv_context, Destroyer<ibv_close_device>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, Destroyer<ibv_dealloc_pd>>;
using MemoryRegion = std::unique_ptr<ibv_mr, Destroyer<ibv_dereg_mr>>;
using Window = std::unique_ptr<ibv_mw, Destroyer<free_window>>;
using CompletionChannel = std::unique_ptr<ibv_comp_channel, Destroyer<ibv_destroy_comp_channel>>;
using Cq = std::unique_ptr<ibv_cq, Destroyer<ibv_destroy_cq>>;
using Srq = std::unique_ptr<ibv_srq, Destroyer<ibv_destroy_srq>>;
using Qp = std::unique_ptr<ibv_qp, Destroyer<ibv_destroy_qp>>;

/// The failure of a verb. Where the locked-memory limit may be the cause, it says so.
Error device_failure(std::string_view device, std::string_view action, int number = errno);

}  // namespace belay::detail::verbs
