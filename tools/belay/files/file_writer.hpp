#pragma once

#include "support/descriptor.hpp"

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <span>
#include <string>

namespace belay::cli {

/// Fills a new regular file from its start. Every failure is ExitCode::file, and names it by its label.
class FileWriter {
public:
    FileWriter() = default;
    FileWriter(Descriptor file, std::string label) : file_(std::move(file)), label_(std::move(label)) {}

    int descriptor() const noexcept { return file_.get(); }
    void append(std::span<const std::byte> bytes);
    // These two fail silently: some file systems have nothing to set, which is no reason to lose the file.
    void set_mode(mode_t mode) const noexcept;
    void set_time(timespec modified) const noexcept;
    /// Has the disk start on what was appended, without waiting for it.
    void start_writeback() noexcept;
    void sync() const;
    /// NFS reports here what it could not write.
    void close();

private:
    Descriptor file_;
    std::string label_;
    std::uint64_t size_ = 0, written_back_ = 0;
};

}  // namespace belay::cli
