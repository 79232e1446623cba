#include "files/output_file.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"
#include "support/units.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace belay::cli {

OutputFile::OutputFile(std::filesystem::path destination, std::string label, PermissionRule rule)
    : destination_(std::move(destination)), label_(std::move(label)), rule_(rule) {
    // The contents stay private until the permissions of the file that they replace have been considered.
    const mode_t mode = replaced() ? 0600 : 0666;
    Descriptor file(::open(destination_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
    if (!file && errno == EOPNOTSUPP) {
        temporary_ = destination_.parent_path() / make_unfinished_name();
        file = Descriptor(::open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
    }
    if (!file) throw_errno(ExitCode::file, "create", label_);
    file_ = FileWriter(std::move(file), label_);
}

OutputFile::~OutputFile() {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::prepare_for(const Description& file) {
    sent_ = file.attributes;
    choose_mode();
    const std::string action = fmt::format("reserve {} for", format_size(file.size));
    if (file.size == 0 || ::fallocate(file_.descriptor(), 0, 0, static_cast<off_t>(file.size)) == 0) return;
    if (errno != EOPNOTSUPP && errno != EINTR) throw_errno(ExitCode::file, action, label_);
}

std::size_t OutputFile::write(std::span<const std::byte> bytes) {
    file_.append(bytes);
    return bytes.size();
}

void OutputFile::sync() {
    if (sent_) file_.set_time(sent_->modified);
    file_.sync();
}

void OutputFile::commit() {
    choose_mode();  // again, for a file that appeared or was changed meanwhile
    if (temporary_.empty()) {
        if (link_as(destination_)) return;
        // Only rename() replaces a file, and it needs a name to start from.
        temporary_ = destination_.parent_path() / make_unfinished_name();
        if (!link_as(temporary_)) throw_errno(ExitCode::file, "create", label_);
    }
    if (::rename(temporary_.c_str(), destination_.c_str()) != 0)
        throw_errno(ExitCode::file, "replace", label_);
    temporary_.clear();
}

std::optional<struct stat> OutputFile::replaced() const {
    struct stat status{};
    if (::lstat(destination_.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return status;
}

void OutputFile::choose_mode() const {
    const std::optional<struct stat> previous = replaced();
    if (sent_) {
        file_.set_mode(rule_.for_file(sent_->mode, previous));
    } else if (previous) {
        file_.set_mode(previous->st_mode & ACCESSPERMS);
    }
}

bool OutputFile::link_as(const std::filesystem::path& name) const {
    const std::string self = fmt::format("/proc/self/fd/{}", file_.descriptor());
    return ::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace belay::cli
