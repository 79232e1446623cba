#pragma once

#include "support/descriptor.hpp"

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace belay::cli {

/// A file that appears under its name all at once, or never. Every failure is ExitCode::file, and names it.
///
/// Until commit() it has no name at all, so not even SIGKILL leaves anything behind. On a file system
/// without O_TMPFILE it has a hidden one, which the destructor removes.
class OutputFile {
public:
    explicit OutputFile(std::string path);
    OutputFile(const OutputFile&) = delete;
    OutputFile& operator=(const OutputFile&) = delete;
    ~OutputFile();

    /// Finds a full disk now instead of at the end, where the file system can tell.
    void reserve(std::uint64_t size);
    void write(std::uint64_t offset, std::span<const std::byte> bytes);
    /// Waits for the disk, which is when some file systems report their errors.
    void sync();
    /// Gives it its name. A file that had the name passes its permissions on.
    void commit();

private:
    bool link_as(const std::filesystem::path& name) const;

    std::string path_;                   // as the user typed it
    std::filesystem::path destination_;  // with symbolic links followed
    std::filesystem::path temporary_;    // empty while there is no such name
    Descriptor file_;
    std::uint64_t written_back_ = 0;
};

}  // namespace belay::cli
