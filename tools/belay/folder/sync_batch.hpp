#pragma once

#include "files/directory.hpp"
#include "files/file_writer.hpp"

#include <cstddef>
#include <string>
#include <vector>

namespace belay::cli {

/// Gets the files of a folder onto the disk.
///
/// A few are synced one by one, which does not wait for what other programs have written. At milliseconds
/// each, that is too slow for many, so then the whole file system is synced.
class SyncBatch {
public:
    /// The files will be under `directory`. Messages call them `label` as a whole.
    SyncBatch(const Directory& directory, std::string label);

    /// Takes a file that is complete.
    void add(FileWriter file);
    void sync();

private:
    std::string label_;
    Descriptor file_system_;  // syncfs() reports the errors since this was opened
    std::size_t most_open_files_;
    std::vector<FileWriter> files_;
    bool overflowed_ = false;
};

}  // namespace belay::cli
