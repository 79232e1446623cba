#include "base/log.hpp"

#include "base/fork.hpp"
#include "base/text.hpp"

#include <fmt/chrono.h>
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

// A line is one write, so that the lines of several processes do not mix.
void log_to_standard_error(LogLevel level, std::string_view line) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    write_without_sigpipe(fmt::format("{:%FT%T}.{:06}Z belay[{}] {}: {}\n", fmt::gmtime(now.tv_sec),
                                      now.tv_nsec / 1000, getpid(), to_string(level), line));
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
            printable(name)));
    return LogLevel::warning;
}

// Until there is a sink, every line gets as far as reading the environment.
constexpr LogLevel undecided_level = LogLevel::debug;
std::atomic<LogLevel> log_level{undecided_level};

struct LogMutex : std::recursive_mutex {};

// This is guarded by the LogMutex. It is never destroyed, as a worker may be a static object.
std::shared_ptr<const LogSink>& log_sink() {
    static auto* const sink = new std::shared_ptr<const LogSink>;
    return *sink;
}

void write_line(LogLevel level, fmt::string_view format, fmt::format_args arguments) {
    const std::lock_guard lock(process_wide<LogMutex>());
    if (!log_sink()) {
        log_level = level_from_environment();
        log_sink() = std::make_shared<const LogSink>(log_to_standard_error);
    }
    if (level > log_level) return;
    const std::string line = fmt::vformat(format, arguments);
    const std::shared_ptr<const LogSink> sink = log_sink();  // The sink may replace itself.
    (*sink)(level, printable(line));
}

thread_local constinit bool writing_log = false;

}  // namespace

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) noexcept {
    if (level > log_level || std::exchange(writing_log, true)) return;
    const int number = errno;
    try {
        write_line(level, format, arguments);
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

void set_log_sink(LogSink sink, LogLevel level) {
    // After the swap this holds the previous sink, which is thus destroyed outside the lock.
    auto other = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
    const std::lock_guard lock(detail::process_wide<detail::LogMutex>());
    detail::log_level = other ? level : detail::undecided_level;
    detail::log_sink().swap(other);
}

}  // namespace belay
