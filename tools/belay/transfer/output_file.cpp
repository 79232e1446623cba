#include "transfer/output_file.hpp"

#include "support/failure.hpp"
#include "support/units.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <random>
#include <utility>

namespace belay::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t writeback_interval = std::uint64_t{16} << 20;

fs::path resolve(const std::string& path) {
    std::error_code error;
    fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
    if (path.empty()) error = std::make_error_code(std::errc::no_such_file_or_directory);
    if (error) throw Failure(ExitCode::file, fmt::format("cannot create {}: {}", path, error.message()));
    // Renaming over a device or a FIFO would replace the node instead of writing to it.
    if (!resolved.has_filename() || (fs::exists(resolved) && !fs::is_regular_file(resolved))) {
        throw Failure(ExitCode::file, path + " is not a regular file");
    }
    return resolved;
}

fs::path hidden_name_beside(const fs::path& destination) {
    std::random_device random;
    return destination.parent_path() / fmt::format(".belay-{:08x}{:08x}", random(), random());
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)), destination_(resolve(path_)) {
    std::signal(SIGXFSZ, SIG_IGN);  // so that `ulimit -f` is an error like any other

    // The contents stay private until commit() has copied the permissions of the file they replace.
    const mode_t mode = fs::exists(destination_) ? 0600 : 0666;
    file_ = Descriptor(::open(destination_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if (!file_ && errno == EOPNOTSUPP) {
        temporary_ = hidden_name_beside(destination_);
        file_ = Descriptor(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    }
    if (!file_) throw_errno(ExitCode::file, "create", path_);
}

OutputFile::~OutputFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::reserve(std::uint64_t size) {
    const std::string action = fmt::format("reserve {} for", format_size(size));
    if (size == 0 || ::fallocate(file_.get(), 0, 0, static_cast<off_t>(size)) == 0) return;
    if (errno != EOPNOTSUPP && errno != EINTR) throw_errno(ExitCode::file, action, path_);
}

void OutputFile::write(std::uint64_t offset, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
        if (count < 0) throw_errno(ExitCode::file, "write", path_);
        offset += static_cast<std::size_t>(count);
        bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
    // Keeps the disk working alongside the network, so that sync() has little left to wait for.
    if (offset >= written_back_ + writeback_interval) {
        ::sync_file_range(file_.get(), static_cast<off_t>(written_back_),
                          static_cast<off_t>(offset - written_back_), SYNC_FILE_RANGE_WRITE);
        written_back_ = offset;
    }
}

void OutputFile::sync() {
    if (::fdatasync(file_.get()) != 0) throw_errno(ExitCode::file, "write", path_);
}

void OutputFile::commit() {
    struct stat replaced{};
    // Some file systems have no permissions to set, which is no reason to lose the file.
    if (::stat(destination_.c_str(), &replaced) == 0) ::fchmod(file_.get(), replaced.st_mode & 0777);

    if (temporary_.empty()) {
        if (link_as(destination_)) return;
        // Only rename() replaces a file, and it needs a name to start from.
        temporary_ = hidden_name_beside(destination_);
        if (!link_as(temporary_)) throw_errno(ExitCode::file, "create", path_);
    }
    if (::rename(temporary_.c_str(), destination_.c_str()) != 0)
        throw_errno(ExitCode::file, "replace", path_);
    temporary_.clear();
}

bool OutputFile::link_as(const fs::path& name) const {
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace belay::cli
