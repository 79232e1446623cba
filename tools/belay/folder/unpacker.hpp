#pragma once

#include "files/directory.hpp"
#include "files/file_writer.hpp"
#include "folder/format.hpp"
#include "folder/sync_batch.hpp"

#include <optional>
#include <span>
#include <vector>

namespace belay::cli {

/// Builds a folder in a private staging folder, from bytes that it does not trust.
///
/// It only creates, by plain names, in folders that it made itself. It looks at the destination to choose
/// permissions, and to refuse early what could not be merged with it.
class Unpacker {
public:
    /// `root` is the entry of the outermost folder, which the stream leaves out.
    Unpacker(const Directory& staging, const Directory& destination, const Entry& root, PermissionRule rule);

    void write(std::span<const std::byte> bytes);
    void sync() { finished_files_.sync(); }
    /// Throws unless the outermost folder has ended.
    void check_complete() const;

private:
    struct Level {
        Directory staged;
        std::optional<Directory> existing;  // its namesake at the destination
        std::string name;
        Attributes attributes;  // which are set at its end, as they may forbid filling it
    };

    void add(const Entry& entry, const Directory& staged, const Directory* existing);
    void end_folder();
    void store_contents(std::span<const std::byte>& bytes);

    const Directory& staging_;
    PermissionRule rule_;
    EntryDecoder decoder_;
    std::vector<Level> levels_;
    SyncBatch finished_files_;

    FileWriter file_;
    std::uint64_t missing_bytes_ = 0;  // of that file
    timespec file_modified_{};
};

}  // namespace belay::cli
