#include "files/file_writer.hpp"

#include "files/attributes.hpp"
#include "support/failure.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace belay::cli {
namespace {

constexpr std::uint64_t writeback_interval = std::uint64_t{16} << 20;

}  // namespace

void FileWriter::append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(size_));
        if (count < 0) throw_errno(ExitCode::file, "write", label_);
        size_ += static_cast<std::size_t>(count);
        bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
    // Keeps the disk working alongside the network, so that the final sync has little left to wait for.
    if (size_ >= written_back_ + writeback_interval) start_writeback();
}

void FileWriter::start_writeback() noexcept {
    ::sync_file_range(file_.get(), static_cast<off_t>(written_back_),
                      static_cast<off_t>(size_ - written_back_), SYNC_FILE_RANGE_WRITE);
    written_back_ = size_;
}

void FileWriter::sync() const {
    if (::fdatasync(file_.get()) != 0) throw_errno(ExitCode::file, "write", label_);
}

void FileWriter::set_mode(mode_t mode) const noexcept { ::fchmod(file_.get(), mode); }

void FileWriter::set_time(timespec modified) const noexcept {
    ::futimens(file_.get(), only_modification_time(modified).data());
}

void FileWriter::close() {
    if (::close(file_.release()) != 0) throw_errno(ExitCode::file, "write", label_);
}

}  // namespace belay::cli
