#pragma once

#include "files/input_file.hpp"
#include "files/payload.hpp"
#include "folder/walk.hpp"

#include <optional>
#include <string>

namespace belay::cli {

/// Reads a folder as the bytes of its format.
class InputFolder final : public Source {
public:
    /// Looks through all of it, to warn of what is left out and to refuse it before a receiver is troubled.
    explicit InputFolder(const std::string& path);

    Description describe() const override { return description_; }
    std::size_t read(std::span<std::byte> bytes) override;

private:
    bool start_next_entry();
    std::size_t read_entry(std::span<std::byte> bytes);

    Description description_;
    FolderWalk walk_;
    std::string unread_head_;        // of the current entry
    std::optional<InputFile> file_;  // while it has contents to give
};

}  // namespace belay::cli
