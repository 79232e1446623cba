// A forked child must not disturb its parent's connections or memory, nor keep its sockets open and so
// hide its death. The child therefore loses the library's descriptors and gets a private view of the pool,
// and whatever it inherited does nothing when it is destroyed.
#pragma once

#include <belay/detail/export.hpp>

#include "base/bytes.hpp"

#include <atomic>
#include <cstdint>
#include <memory>

namespace belay::detail {

BELAY_API extern std::uint32_t fork_depth;

/// Remembers which process made an object.
class ForkGuard {
public:
    bool inherited() const noexcept { return forks_ != fork_depth; }

private:
    std::uint32_t forks_ = fork_depth;
};

/// Returns the process's one T. It is never destroyed, as a worker may be a static object too. A forked child
/// gets a new one, because the parent's may be locked by a thread that the child does not have.
template <class T>
T& process_wide() {
    struct Instance : ForkGuard {
        T value;
    };
    static std::atomic<Instance*> current{nullptr};
    Instance* known = current.load();
    if (known != nullptr && !known->inherited()) return known->value;
    auto fresh = std::make_unique<Instance>();
    return (current.compare_exchange_strong(known, fresh.get()) ? fresh.release() : known)->value;
}

/// Returns how many children this process has forked so far.
std::uint64_t forks_made() noexcept;

/// Has every forked child close `fd`, after mapping it privately over `shared` if that is not empty.
BELAY_API void close_in_children(int fd, Bytes shared = {});
/// Undoes close_in_children(), and closes `fd`.
BELAY_API void close_tracked(int fd) noexcept;

}  // namespace belay::detail
