// A forked child must not disturb its parent's connections or memory, nor keep its sockets open and so
// hide its death. The child therefore loses the library's descriptors and gets a private view of the pool,
// and whatever it inherited does nothing when it is destroyed.
#pragma once

#include <belay/detail/export.hpp>

#include "base/bytes.hpp"

#include <pthread.h>

#include <cstdint>
#include <mutex>

namespace belay::detail {

BELAY_API extern std::uint32_t fork_depth;

/// Remembers which process made an object.
class ForkGuard {
public:
    bool inherited() const noexcept { return forks_ != fork_depth; }

private:
    std::uint32_t forks_ = fork_depth;
};

/// Returns the process's one mutex for `User`. A forked child, which lacks its holder, finds it unlocked.
template <class User>
std::recursive_mutex& process_mutex() {
    static auto* const mutex = [] {
        pthread_atfork(nullptr, nullptr, [] { new (&process_mutex<User>()) std::recursive_mutex; });
        return new std::recursive_mutex;
    }();
    return *mutex;
}

/// Returns how many children this process has forked so far.
std::uint64_t forks_made() noexcept;

/// Has every forked child close `fd`, after mapping it privately over `shared` if that is not empty.
BELAY_API void close_in_children(int fd, Bytes shared = {});
/// Undoes close_in_children(), and closes `fd`.
BELAY_API void close_tracked(int fd) noexcept;

}  // namespace belay::detail
