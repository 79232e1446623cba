#include "files/standard_streams.hpp"

#include "support/blocking_call.hpp"
#include "support/failure.hpp"
#include "support/units.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace belay::cli {
namespace {

constexpr int pipe_capacity = 256 << 10;  // a slot of the ring, and four times the default
constexpr std::size_t output_piece = 32 << 10;
constexpr auto slow_reader_time = std::chrono::milliseconds(20);

void prepare_stream(int descriptor, int wrong_direction, const std::string& name) {
    if ((::fcntl(descriptor, F_GETFL) & O_ACCMODE) == wrong_direction) {
        throw Failure(ExitCode::file, fmt::format("{} is closed", name));
    }
    if (::fcntl(descriptor, F_GETPIPE_SZ) < pipe_capacity) ::fcntl(descriptor, F_SETPIPE_SZ, pipe_capacity);
}

bool is_ready(int descriptor, short events, int milliseconds) {
    pollfd watched{.fd = descriptor, .events = events, .revents = 0};
    return ::poll(&watched, 1, milliseconds) > 0;
}

/// After a call that failed. The program at the other end may have made the descriptor non-blocking.
bool is_worth_repeating(int descriptor, short events) {
    if (errno != EAGAIN) return errno == EINTR;
    is_ready(descriptor, events, -1);
    return true;
}

}  // namespace

bool is_standard_input(const std::string& path) {
    struct stat named{}, input{};
    return ::stat(path.c_str(), &named) == 0 && ::fstat(STDIN_FILENO, &input) == 0 &&
           named.st_dev == input.st_dev && named.st_ino == input.st_ino;
}

StandardInput::StandardInput() {
    prepare_stream(STDIN_FILENO, O_WRONLY, "standard input");
    struct stat status{};
    if (::fstat(STDIN_FILENO, &status) == 0 && S_ISDIR(status.st_mode)) {
        throw Failure(ExitCode::file, "standard input is a folder; give its path instead of -");
    }
}

std::size_t StandardInput::read(std::span<std::byte> bytes) {
    std::size_t done = 0;
    while (!ended_ && done < bytes.size() && (done == 0 || is_ready(STDIN_FILENO, POLLIN, 0))) {
        throw_if_call_was_cancelled();
        const ssize_t count = ::read(STDIN_FILENO, &bytes[done], bytes.size() - done);
        if (count >= 0) {
            done += static_cast<std::size_t>(count);
            ended_ = count == 0;
        } else if (!is_worth_repeating(STDIN_FILENO, POLLIN)) {
            throw_errno(ExitCode::file, "read", "standard input");
        }
    }
    return done;
}

StandardOutput::StandardOutput() : output_(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)) {
    if (!output_ || ::dup2(STDERR_FILENO, STDOUT_FILENO) < 0) {
        throw_errno(ExitCode::file, "write to", "standard output");
    }
    prepare_stream(output_.get(), O_RDONLY, "standard output");
}

std::size_t StandardOutput::write(std::span<const std::byte> bytes) {
    const Clock::time_point enough = Clock::now() + slow_reader_time;
    std::size_t done = 0;
    while (done == 0 || (done < bytes.size() && Clock::now() < enough)) {
        throw_if_call_was_cancelled();
        const ssize_t count =
            ::write(output_.get(), &bytes[done], std::min(output_piece, bytes.size() - done));
        if (count >= 0) {
            done += static_cast<std::size_t>(count);
        } else if (!is_worth_repeating(output_.get(), POLLOUT)) {
            throw_errno(ExitCode::file, "write to", "standard output");
        }
    }
    return done;
}

void StandardOutput::sync() {
    // Pipes, sockets and terminals have nothing to sync, and say so in one of these two ways.
    if (::fdatasync(output_.get()) != 0 && errno != EINVAL && errno != EROFS) {
        throw_errno(ExitCode::file, "write to", "standard output");
    }
}

}  // namespace belay::cli
