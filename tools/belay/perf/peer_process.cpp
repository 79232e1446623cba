#include "perf/peer_process.hpp"

#include "perf/names.hpp"
#include "support/descriptor.hpp"
#include "support/failure.hpp"
#include "support/listening.hpp"
#include "support/secret.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace belay::cli {
namespace {

pid_t start_listener(const std::string& address, const Options& options, const Descriptor& output) {
    const std::string polling_name(name_of(options.polling));
    // A secret file may be a pipe, which cannot be read again, and hold bytes that a variable cannot.
    const Descriptor secret = share_secret(options.secret);
    const std::string secret_number = std::to_string(secret.get());
    const pid_t parent = ::getpid();
    const pid_t child = ::fork();
    if (child < 0) throw_errno(ExitCode::other, "start", "the peer process");
    if (child > 0) return child;

    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() == parent && ::dup2(output.get(), STDOUT_FILENO) >= 0) {
        ::execl("/proc/self/exe", "belay", "perf", "--polling", polling_name.c_str(), "--secret-descriptor",
                secret_number.c_str(), "--listen", address.c_str(), nullptr);
    }
    ::_exit(static_cast<int>(ExitCode::other));
}

std::string read_line(const Descriptor& input) {
    std::string line;
    for (char letter = 0; ::read(input.get(), &letter, 1) == 1 && letter != '\n';) line += letter;
    return line;
}

}  // namespace

PeerProcess::PeerProcess(const std::string& address, const Options& options) {
    std::array<int, 2> pipe{};
    if (::pipe2(pipe.data(), O_CLOEXEC) != 0) throw_errno(ExitCode::other, "start", "the peer process");
    const Descriptor from_peer(pipe[0]);
    id_ = start_listener(address, options, Descriptor(pipe[1]));

    const std::string line = read_line(from_peer);
    if (!line.starts_with(listening_prefix)) {
        // It has printed why, and its exit code says the same.
        const int status = stop();
        throw Failure(WIFEXITED(status) ? ExitCode{WEXITSTATUS(status)} : ExitCode::peer,
                      "cannot start a peer process at " + address);
    }
    address_ = line.substr(listening_prefix.size());
}

int PeerProcess::stop() const noexcept {
    int status = 0;
    ::kill(id_, SIGKILL);
    ::waitpid(id_, &status, 0);
    return status;
}

}  // namespace belay::cli
