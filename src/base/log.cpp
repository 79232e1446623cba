#include "base/log.hpp"

#include "base/text.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <mutex>
#include <utility>

namespace belay {

namespace detail {

namespace {

constexpr std::array<std::string_view, 5> log_level_names{"off", "error", "warning", "info", "debug"};

std::string utc_timestamp() {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    std::tm parts{};
    gmtime_r(&now.tv_sec, &parts);
    std::array<char, 32> seconds{};
    std::strftime(seconds.data(), seconds.size(), "%FT%T", &parts);
    return fmt::format("{}.{:06}Z", seconds.data(), now.tv_nsec / 1000);
}

// Standard error may be a pipe that nobody reads any more.
void write_without_sigpipe(std::string_view text) noexcept {
    sigset_t pipe{};
    sigset_t before{};
    sigemptyset(&pipe);
    sigaddset(&pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe, &before);
    if (::write(STDERR_FILENO, text.data(), text.size()) < 0 && errno == EPIPE) {
        const timespec at_once{};
        sigtimedwait(&pipe, nullptr, &at_once);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

// In one write, so that the lines of several processes do not mix.
void log_to_standard_error(LogLevel level, std::string_view line) {
    write_without_sigpipe(
        fmt::format("{} belay[{}] {}: {}\n", utc_timestamp(), getpid(), to_string(level), line));
}

LogLevel level_from_environment() {
    const char* setting = std::getenv("BELAY_LOG");
    const std::string_view name = setting != nullptr ? setting : "";
    if (name.empty()) return LogLevel::off;
    const auto known = std::ranges::find(log_level_names, name);
    if (known != log_level_names.end()) return static_cast<LogLevel>(known - log_level_names.begin());
    log_to_standard_error(
        LogLevel::warning,
        fmt::format(
            "BELAY_LOG is \"{}\", but must be off, error, warning, info or debug; taking it as warning",
            printable(std::as_bytes(std::span(name)))));
    return LogLevel::warning;
}

class Logger {
public:
    // Never destroyed: a worker may be a static object too.
    static Logger& instance() {
        static auto* const logger = [] {
            pthread_atfork(nullptr, nullptr, [] {
                new (&instance().mutex_) std::recursive_mutex;
            });  // its holder is not forked
            return new Logger;
        }();
        return *logger;
    }

    void set(LogSink sink, LogLevel level) {
        // The previous sink is destroyed with this, outside the lock.
        auto other = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
        const std::lock_guard lock(mutex_);
        sink_.swap(other);
        level_ = sink_ ? level : undecided;
    }

    void write(LogLevel level, fmt::string_view format, fmt::format_args arguments) {
        if (level > level_) return;
        const std::lock_guard lock(mutex_);
        if (!sink_) {
            level_ = level_from_environment();
            sink_ = std::make_shared<const LogSink>(log_to_standard_error);
        }
        if (level > level_) return;
        const std::string line = fmt::vformat(format, arguments);
        const std::shared_ptr<const LogSink> sink = sink_;  // which may replace itself
        (*sink)(level, printable(std::as_bytes(std::span(line))));
    }

private:
    // Lets any line get as far as reading the environment.
    static constexpr LogLevel undecided = LogLevel::debug;

    std::recursive_mutex mutex_;
    std::atomic<LogLevel> level_{undecided};
    std::shared_ptr<const LogSink> sink_;
};

thread_local constinit bool writing_log = false;

}  // namespace

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept {
    if (std::exchange(writing_log, true)) return;
    const int number = errno;
    try {
        Logger::instance().write(level, format, arguments);
    } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere left to report it.
    }
    errno = number;
    writing_log = false;
}

}  // namespace detail

std::string_view to_string(LogLevel level) noexcept {
    const auto index = static_cast<std::size_t>(level);
    return index < detail::log_level_names.size() ? detail::log_level_names[index] : "unknown";
}

void set_log_sink(LogSink sink, LogLevel level) { detail::Logger::instance().set(std::move(sink), level); }

}  // namespace belay
