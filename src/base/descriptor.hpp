#pragma once

#include "base/fork.hpp"

#include <utility>

namespace belay::detail {

// A program that has closed its standard output may still print, and so write to whatever has that number.

/// Moves `fd` off the numbers of the standard descriptors. Returns -1, with errno set, if there is no other.
BELAY_API int above_standard(int fd) noexcept;
/// Keeps those numbers from the libraries that open their own descriptors. Using one still fails with EBADF.
void occupy_closed_standard_descriptors() noexcept;

/// Owns a file descriptor, which forked children do not get.
class Descriptor {
public:
    Descriptor() noexcept = default;
    /// A negative `fd` gives an empty Descriptor, and leaves errno untouched.
    explicit Descriptor(int fd) : fd_(above_standard(fd)) {
        if (fd_ >= 0) close_in_children(fd_);
    }
    Descriptor(Descriptor&& other) noexcept
        : fd_(std::exchange(other.fd_, -1)), fork_guard_(other.fork_guard_) {}
    Descriptor& operator=(Descriptor other) noexcept {
        std::swap(fd_, other.fd_);
        std::swap(fork_guard_, other.fork_guard_);
        return *this;
    }
    ~Descriptor() {
        if (*this) close_tracked(fd_);
    }

    explicit operator bool() const noexcept { return get() >= 0; }
    int get() const noexcept { return fork_guard_.inherited() ? -1 : fd_; }

private:
    int fd_ = -1;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
