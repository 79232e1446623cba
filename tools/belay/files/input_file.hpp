#pragma once

#include "files/directory.hpp"
#include "files/payload.hpp"
#include "support/descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace belay::cli {

/// A regular file, read piece by piece.
class InputFile final : public Source {
public:
    /// Opens a path of the user's, which may be a link.
    explicit InputFile(const std::string& path) : InputFile(AT_FDCWD, path, 0, path) {}
    InputFile(const Directory& directory, const std::string& name)
        : InputFile(directory.descriptor(), name, O_NOFOLLOW, directory.label_of(name)) {}

    std::uint64_t size() const noexcept { return static_cast<std::uint64_t>(when_opened_.st_size); }
    Attributes attributes() const noexcept { return Attributes::of(when_opened_); }
    bool at_end() const noexcept { return offset_ == size(); }

    Description describe() const override;
    std::size_t read(std::span<std::byte> bytes) override;
    void check_unchanged() const override;

private:
    InputFile(int directory, const std::string& path, int flags, std::string label);

    struct stat status() const;
    std::size_t read_some(std::uint64_t offset, std::span<std::byte> bytes) const;
    [[noreturn]] void throw_changed() const;

    std::string label_;
    Descriptor file_;
    struct stat when_opened_{};
    std::uint64_t offset_ = 0;
};

}  // namespace belay::cli
