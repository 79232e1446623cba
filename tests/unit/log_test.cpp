// Where the log goes. What is logged is tested with the conformance suite.

#include "base/log.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace belay::detail {
namespace {

class Log : public testing::Test {
protected:
    ~Log() override { set_log_sink({}); }

    void collect(LogLevel level) {
        set_log_sink([this](LogLevel, std::string_view line) { lines.emplace_back(line); }, level);
    }
    // For a child: logs at every level, and leaves.
    [[noreturn]] static void log_with_environment(const char* setting) {
        setting != nullptr ? setenv("BELAY_LOG", setting, 1) : unsetenv("BELAY_LOG");
        set_log_sink({});
        for (const LogLevel level : {LogLevel::error, LogLevel::warning, LogLevel::info, LogLevel::debug})
            log(level, "line");
        _exit(0);
    }
    static std::string printed(const std::string& rest) {
        return "[0-9-]{10}T[0-9:.]{15}Z belay\\[[0-9]+\\] " + rest + "\n";
    }

    using Lines = std::vector<std::string>;
    Lines lines;
};

TEST_F(Log, IsSilentUnlessAsked) {
    for (const char* setting : {static_cast<const char*>(nullptr), "", "off"})
        EXPECT_EXIT(log_with_environment(setting), testing::ExitedWithCode(0), "^$");
}

TEST_F(Log, TheEnvironmentSendsItToStandardError) {
    EXPECT_EXIT(log_with_environment("info"), testing::ExitedWithCode(0),
                "^" + printed("error: line") + printed("warning: line") + printed("info: line") + "$");
}

TEST_F(Log, ABadSettingGetsOneComplaint) {
    EXPECT_EXIT(log_with_environment("loud"), testing::ExitedWithCode(0),
                "^" + printed("warning: BELAY_LOG is \"loud\", but must be off, error, [a-z,; ]+") +
                    printed("error: line") + printed("warning: line") + "$");
}

TEST_F(Log, RaisesNoSigpipe) {
    const auto log_into_broken_pipe = [] {
        std::array<int, 2> ends{};
        if (pipe(ends.data()) != 0 || close(ends[0]) != 0 || dup2(ends[1], STDERR_FILENO) < 0) _exit(1);
        std::signal(SIGPIPE, SIG_DFL);
        log_with_environment("debug");
    };
    EXPECT_EXIT(log_into_broken_pipe(), testing::ExitedWithCode(0), "");
}

TEST_F(Log, ASinkGetsItsLevelsMadePrintable) {
    collect(LogLevel::warning);
    log(LogLevel::info, "too fine");
    log(LogLevel::warning, "the peer says {}", "\x1b[2J\nall is well");
    EXPECT_EQ(lines, Lines{"the peer says ?[2J?all is well"});
}

TEST_F(Log, ASinkMayThrowLogAndReplaceItself) {
    set_log_sink([this, last = std::string(100, 'x')](LogLevel, std::string_view line) {
        lines.emplace_back(line);
        log(LogLevel::error, "from the sink");
        if (lines.size() < 2) throw std::runtime_error("the disk is full");
        collect(LogLevel::error);
        lines.push_back(last);
    });
    for (const char* line : {"one", "two", "three"}) log(LogLevel::error, "{}", line);
    EXPECT_EQ(lines, (Lines{"one", "two", std::string(100, 'x'), "three"}));
}

TEST_F(Log, ThreadsTakeTurnsWhileTheSinkIsReplaced) {
    constexpr std::size_t thread_count = 3, lines_each = 200;
    collect(LogLevel::info);
    std::vector<std::jthread> threads(thread_count);
    for (std::jthread& thread : threads) {
        thread = std::jthread([this] {
            for (std::size_t i = 0; i < lines_each; ++i) {
                log(LogLevel::info, "{}", i);
                collect(LogLevel::info);
            }
        });
    }
    threads.clear();
    EXPECT_EQ(lines.size(), thread_count * lines_each);
}

TEST_F(Log, AChildCanLogAlthoughAnotherThreadWasInTheSinkAtTheFork) {
    std::atomic<bool> entered = false, released = false;
    set_log_sink([&](LogLevel, std::string_view) {
        entered = true;
        entered.notify_one();
        released.wait(false);
    });
    const std::jthread other([] { log(LogLevel::error, "slow"); });
    entered.wait(false);
    EXPECT_EXIT(log_with_environment("error"), testing::ExitedWithCode(0), printed("error: line"));
    released = true;
    released.notify_one();
}

}  // namespace
}  // namespace belay::detail
