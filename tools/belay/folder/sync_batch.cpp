#include "folder/sync_batch.hpp"

#include "support/failure.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace belay::cli {

SyncBatch::SyncBatch(const Directory& directory, std::string label)
    : label_(std::move(label)),
      file_system_(::openat(directory.descriptor(), ".", O_RDONLY | O_CLOEXEC)),
      most_open_files_(std::min(256L, ::sysconf(_SC_OPEN_MAX) / 4)) {
    if (!file_system_) throw_errno(ExitCode::file, "create", label_);
}

void SyncBatch::add(FileWriter file) {
    files_.push_back(std::move(file));
    overflowed_ |= files_.size() > most_open_files_;
    if (!overflowed_) return;
    for (FileWriter& finished : files_) finished.close();
    files_.clear();
}

void SyncBatch::sync() {
    if (overflowed_ && ::syncfs(file_system_.get()) != 0) throw_errno(ExitCode::file, "write", label_);
    for (FileWriter& file : files_) file.start_writeback();  // so that they share the journal's commits
    for (const FileWriter& file : files_) file.sync();
    files_.clear();
}

}  // namespace belay::cli
