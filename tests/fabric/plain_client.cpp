#include "fabric/plain_client.hpp"

#include "support/checks.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

namespace belay::fabric::test {

namespace {

using belay::test::give_up;

std::string next_line(std::FILE* stream) {
    std::array<char, 512> line{};
    return std::fgets(line.data(), line.size(), stream) != nullptr ? line.data() : "";
}

// Leaves the process unreaped, so the pid stays ours until the destructor.
void await_state(pid_t pid, int events) {
    siginfo_t info{};
    TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(pid), &info, events | WNOWAIT));
}

}  // namespace

PlainClient::PlainClient(const EndpointOptions& where) {
    std::array<int, 2> output{}, errors{};
    if (::pipe2(output.data(), O_CLOEXEC) != 0 || ::pipe2(errors.data(), O_CLOEXEC) != 0) give_up("no pipes");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors[1], STDERR_FILENO);
    // libfabric's sockets stay open across exec.
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

    std::string program = BELAY_PLAIN_CLIENT, provider = where.provider, host = where.bind_address;
    const std::array<char*, 4> arguments{program.data(), provider.data(), host.data(), nullptr};
    const int status = ::posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    ::close(output[1]);
    ::close(errors[1]);
    output_ = ::fdopen(output[0], "r");
    errors_ = ::fdopen(errors[0], "r");
    if (status != 0) give_up("cannot run " + program);
}

const Advertisement& PlainClient::memory() {
    if (memory_) return *memory_;
    const std::string line = next_line(output_);
    if (line.empty()) give_up("the client did not start: " + next_line(errors_));
    return memory_.emplace(Advertisement::parse(line).value());
}

PlainClient::~PlainClient() {
    kill();
    ::waitpid(pid_, nullptr, 0);
    if (output_ != nullptr) std::fclose(output_);
    std::fclose(errors_);
}

void PlainClient::kill() {
    ::kill(pid_, SIGKILL);
    await_state(pid_, WEXITED);
}

void PlainClient::stop() {
    ::kill(pid_, SIGSTOP);
    await_state(pid_, WSTOPPED | WEXITED);
}

void PlainClient::resume() { ::kill(pid_, SIGCONT); }

std::string PlainClient::last_words() {
    std::fclose(std::exchange(output_, nullptr));
    return next_line(errors_);
}

}  // namespace belay::fabric::test
