#pragma once

#include <unistd.h>

#include <utility>

namespace belay::cli {

/// Owns a file descriptor, or the -1 of a call that failed.
class Descriptor {
public:
    explicit Descriptor(int number = -1) noexcept : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        Descriptor replaced(std::move(other));
        std::swap(number_, replaced.number_);
        return *this;
    }
    ~Descriptor() {
        if (*this) ::close(number_);
    }

    explicit operator bool() const noexcept { return number_ >= 0; }
    int get() const noexcept { return number_; }
    /// Leaves closing it to the caller.
    int release() noexcept { return std::exchange(number_, -1); }

private:
    int number_;
};

}  // namespace belay::cli
