// Owns libfabric's handles, and translates its errors.
#pragma once

#include "base/failure.hpp"
#include "base/fork.hpp"

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>

namespace belay::detail::ofi {

/// A forked child shares its parent's sockets and devices, and must not close them.
struct Closer {
    template <class Fid>
    void operator()(Fid* object) const noexcept {
        if (!fork_guard.inherited()) fi_close(&object->fid);
    }
    void operator()(fi_info* info) const noexcept { fi_freeinfo(info); }

    ForkGuard fork_guard;
};

template <class T>
using Handle = std::unique_ptr<T, Closer>;

/// Closes `handle`, unless it is empty. If the provider refuses, this keeps the handle and returns false.
template <class T>
[[nodiscard]] bool try_close(Handle<T>& handle) noexcept {
    if (handle && !handle.get_deleter().fork_guard.inherited() && fi_close(&handle->fid) != 0) return false;
    static_cast<void>(handle.release());
    return true;
}

void leak_handles(auto&... handles) noexcept { (static_cast<void>(handles.release()), ...); }

/// `status` is one of libfabric's error numbers, of either sign.
inline Error fabric_failure(std::string_view action, std::ptrdiff_t status) {
    const auto number = static_cast<int>(status < 0 ? -status : status);
    const std::string text = fmt::format("libfabric cannot {}", action);
    if (number < FI_ERRNO_OFFSET) return system_failure(Errc::device_error, text, number);
    return failure(Errc::device_error, "{}: {}", text, fi_strerror(number));
}

inline void check(std::ptrdiff_t status, std::string_view action) {
    if (status != 0) fabric_failure(action, status).raise();
}

/// `make` is given the address to fill, and returns a status.
template <class T, class Make>
Handle<T> open(std::string_view action, Make make) {
    T* object = nullptr;
    check(make(&object), action);
    return Handle<T>(object);
}

}  // namespace belay::detail::ofi
