#include "files/input_file.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

namespace belay::cli {

// Without O_NONBLOCK, opening a FIFO would wait for a writer instead of being refused.
InputFile::InputFile(int directory, const std::string& path, int flags, std::string label)
    : label_(std::move(label)),
      file_(::openat(directory, path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags)) {
    if (!file_) throw_errno(ExitCode::file, "open", label_);
    when_opened_ = status();
    if (!S_ISREG(when_opened_.st_mode)) {
        throw Failure(ExitCode::file, label_ + " is not a regular file or a folder; use - and a redirection");
    }
    ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
}

Description InputFile::describe() const {
    return {Description::Kind::file, size(), attributes(), own_name_of(label_)};
}

std::size_t InputFile::read(std::span<std::byte> bytes) {
    bytes = bytes.first(std::min<std::uint64_t>(bytes.size(), size() - offset_));
    for (std::size_t done = 0; done < bytes.size();) {
        const std::size_t count = read_some(offset_ + done, bytes.subspan(done));
        if (count == 0) throw_changed();
        done += count;
    }
    offset_ += bytes.size();
    return bytes.size();
}

void InputFile::check_unchanged() const {
    const timespec then = when_opened_.st_mtim;
    const timespec now = status().st_mtim;
    std::array<std::byte, 1> beyond_the_end{};  // files in /proc claim to be empty
    if (now.tv_sec != then.tv_sec || now.tv_nsec != then.tv_nsec || read_some(size(), beyond_the_end) != 0) {
        throw_changed();
    }
}

struct stat InputFile::status() const {
    struct stat status{};
    if (::fstat(file_.get(), &status) != 0) throw_errno(ExitCode::file, "inspect", label_);
    return status;
}

std::size_t InputFile::read_some(std::uint64_t offset, std::span<std::byte> bytes) const {
    const ssize_t count = ::pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0) throw_errno(ExitCode::file, "read", label_);
    return static_cast<std::size_t>(count);
}

void InputFile::throw_changed() const {
    throw Failure(ExitCode::file, label_ + " changed while it was being sent");
}

}  // namespace belay::cli
