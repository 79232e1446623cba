#pragma once

#include "support/descriptor.hpp"

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace belay::cli {

/// A regular file, read piece by piece. Every failure is ExitCode::file, and names it.
class InputFile {
public:
    explicit InputFile(std::string path);

    std::uint64_t size() const noexcept { return static_cast<std::uint64_t>(when_opened_.st_size); }
    /// Fills all of `bytes`.
    void read(std::uint64_t offset, std::span<std::byte> bytes) const;
    /// Throws if it was modified since it was opened: the copy would be of no version that ever existed.
    void check_unchanged() const;

private:
    struct stat status() const;
    std::size_t read_some(std::uint64_t offset, std::span<std::byte> bytes) const;
    [[noreturn]] void throw_changed() const;

    std::string path_;
    Descriptor file_;
    struct stat when_opened_{};
};

}  // namespace belay::cli
