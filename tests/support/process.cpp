#include "support/process.hpp"

#include "support/checks.hpp"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>

namespace belay::test {

namespace {

// Looks without reaping, so the pid stays ours until the destructor.
siginfo_t peek(pid_t pid, int events) {
    siginfo_t info{};
    TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(pid), &info, events | WNOWAIT));
    return info;
}

// A child that failed and went on might be killed before its status could say so.
class ExitOnFailure final : public testing::EmptyTestEventListener {
    void OnTestPartResult(const testing::TestPartResult& result) override {
        if (!result.failed()) return;
        std::fflush(nullptr);
        ::_exit(1);
    }
};

// tests/forks-apart has such a test named in a file, to run it alone.
void put_off_if_asked() {
    const char* list = std::getenv("BELAY_TEST_PUT_OFF_FORKS");
    if (list == nullptr) return;
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    std::ofstream(list, std::ios::app) << test.test_suite_name() << '.' << test.name() << '\n';
    [] { GTEST_SKIP() << "it forks, and is run later"; }();
    throw testing::AssertionException({testing::TestPartResult::kSkip, __FILE__, __LINE__, ""});
}

}  // namespace

Process::Process(const std::function<void()>& body) {
    put_off_if_asked();
    std::fflush(nullptr);
    pid_ = ::fork();
    if (pid_ < 0) give_up("cannot fork");
    if (pid_ > 0) return;

    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Or job control could resume it: a group gets SIGCONT from `fg`, and when it is orphaned.
    ::setpgid(0, 0);
    testing::UnitTest::GetInstance()->listeners().Append(new ExitOnFailure);
    try {
        body();
    } catch (const std::exception& exception) {
        ADD_FAILURE() << "in the child process: " << exception.what();
    }
    std::fflush(nullptr);
    ::_exit(0);
}

Process::~Process() {
    kill();
    ::waitpid(pid_, nullptr, 0);
}

void Process::kill() {
    ::kill(pid_, SIGKILL);
    peek(pid_, WEXITED);
}

void Process::stop() {
    ::kill(pid_, SIGSTOP);
    peek(pid_, WSTOPPED | WEXITED);
}

void Process::resume() { ::kill(pid_, SIGCONT); }

bool Process::stopped() const { return peek(pid_, WSTOPPED | WNOHANG).si_pid != 0; }

std::optional<int> Process::status() const {
    const siginfo_t info = peek(pid_, WEXITED | WNOHANG);
    if (info.si_pid == 0) return std::nullopt;
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

bool drop_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> none{};
    return ::syscall(SYS_capset, &header, none.data()) == 0;
}

}  // namespace belay::test
