#include "files/directory.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <span>

namespace belay::cli {
namespace {

constexpr int directory_flags = O_PATH | O_DIRECTORY | O_CLOEXEC;

/// NFS and some FUSE file systems take no flags for a rename.
bool rename_flags_are_unsupported() { return errno == EINVAL || errno == ENOSYS; }

}  // namespace

Directory::Directory(const std::string& path, std::string label)
    : handle_(::open(path.c_str(), directory_flags)), label_(std::move(label)) {
    if (!handle_) throw_errno(ExitCode::file, "open", path);
}

std::string Directory::label_of(const std::string& name) const {
    return label_.empty() || label_.ends_with('/') ? label_ + name : label_ + '/' + name;
}

struct stat Directory::status() const {
    struct stat status{};
    if (::fstat(descriptor(), &status) != 0) throw_errno(ExitCode::file, "inspect", label_);
    return status;
}

struct stat Directory::status(const std::string& name) const {
    if (const std::optional<struct stat> found = find(name)) return *found;
    throw_errno(ExitCode::file, "inspect", label_of(name));
}

std::optional<struct stat> Directory::find(const std::string& name) const {
    struct stat status{};
    if (::fstatat(descriptor(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0) return status;
    if (errno != ENOENT) throw_errno(ExitCode::file, "inspect", label_of(name));
    return std::nullopt;
}

std::vector<std::string> Directory::names() const {
    dirent** entries = nullptr;
    const int count = ::scandirat(descriptor(), ".", &entries, nullptr, nullptr);
    if (count < 0) throw_errno(ExitCode::file, "list", label_);
    std::vector<std::string> names;
    for (dirent* entry : std::span(entries, static_cast<std::size_t>(count))) {
        const std::string_view name = entry->d_name;
        if (name != "." && name != "..") names.emplace_back(name);
        std::free(entry);
    }
    std::free(entries);
    std::ranges::sort(names);
    return names;
}

std::string Directory::read_link(const std::string& name) const {
    std::array<char, PATH_MAX> target{};
    const ssize_t size = ::readlinkat(descriptor(), name.c_str(), target.data(), target.size());
    if (size < 0) throw_errno(ExitCode::file, "read the link", label_of(name));
    return {target.data(), static_cast<std::size_t>(size)};
}

Directory Directory::open(const std::string& name, std::string label) const {
    Descriptor handle(::openat(descriptor(), name.c_str(), directory_flags | O_NOFOLLOW));
    if (!handle) throw_errno(ExitCode::file, "open", label_of(name));
    return {std::move(handle), std::move(label)};
}

void Directory::unlock(const std::string& name) const {
    const mode_t mode = status(name).st_mode;
    if (!S_ISDIR(mode) || (mode & S_IRWXU) == S_IRWXU) return;
    // If this fails, so does whatever needed it, with a better message.
    ::fchmodat(descriptor(), name.c_str(), (mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW);
}

void Directory::set_attributes(const std::string& name, const Attributes& attributes) const noexcept {
    ::fchmodat(descriptor(), name.c_str(), attributes.mode, AT_SYMLINK_NOFOLLOW);
    set_time(name, attributes.modified);
}

void Directory::set_time(const std::string& name, timespec modified) const noexcept {
    ::utimensat(descriptor(), name.c_str(), only_modification_time(modified).data(), AT_SYMLINK_NOFOLLOW);
}

void Directory::move(const std::string& name, const Directory& other) const {
    const char* const both = name.c_str();
    if (::renameat2(descriptor(), both, other.descriptor(), both, RENAME_NOREPLACE) == 0) return;
    if (rename_flags_are_unsupported() && ::renameat(descriptor(), both, other.descriptor(), both) == 0)
        return;
    throw_errno(ExitCode::file, "create", other.label_of(name));
}

void Directory::exchange(const std::string& name, const Directory& other) const {
    const int here = descriptor(), there = other.descriptor();
    const char* const both = name.c_str();
    if (::renameat2(here, both, there, both, RENAME_EXCHANGE) == 0) return;

    const std::string aside = make_unfinished_name();
    if (rename_flags_are_unsupported() && ::renameat(there, both, here, aside.c_str()) == 0) {
        if (::renameat(here, both, there, both) == 0 && ::renameat(here, aside.c_str(), here, both) == 0)
            return;
        const int cause = errno;
        ::renameat(here, aside.c_str(), there, both);
        errno = cause;
    }
    throw_errno(ExitCode::file, "replace", other.label_of(name));
}

void Directory::remove_folder(const std::string& name) const {
    unlock(name);
    const Directory folder = open(name);
    for (const std::string& inner : folder.names()) {
        if (::unlinkat(folder.descriptor(), inner.c_str(), 0) == 0) continue;
        if (errno != EISDIR) throw_errno(ExitCode::file, "remove", folder.label_of(inner));
        folder.remove_folder(inner);
    }
    if (::unlinkat(descriptor(), name.c_str(), AT_REMOVEDIR) != 0) {
        throw_errno(ExitCode::file, "remove", label_of(name));
    }
}

}  // namespace belay::cli
