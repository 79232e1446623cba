#pragma once

#include "files/file_writer.hpp"
#include "files/payload.hpp"

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

namespace belay::cli {

/// A file that appears under its name all at once, or never.
///
/// Until commit() it has no name at all, so not even SIGKILL leaves anything behind. On a file system
/// without O_TMPFILE it has a hidden one, which the destructor removes.
class OutputFile final : public Sink {
public:
    /// If `destination` is a link, the link is replaced. Messages call the file `label`.
    OutputFile(std::filesystem::path destination, std::string label, PermissionRule rule);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile() override;

    /// Finds a full disk now instead of at the end, where the file system can tell.
    void prepare_for(const Description& file);
    std::size_t write(std::span<const std::byte> bytes) override;
    void sync() override;
    void commit() override;

private:
    std::optional<struct stat> replaced() const;
    void choose_mode() const;
    bool link_as(const std::filesystem::path& name) const;

    std::filesystem::path destination_;
    std::string label_;
    PermissionRule rule_;
    std::filesystem::path temporary_;  // empty while there is no such name
    FileWriter file_;
    std::optional<Attributes> sent_;
};

}  // namespace belay::cli
