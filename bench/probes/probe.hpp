// What the probes share. Each runs as two processes, and prints a line of "NAME VALUE" for each figure, in
// seconds or bytes.
#pragma once

#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <functional>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <vector>

namespace belay::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

template <class Status>
Status checked(Status status, const char* call) {
    if (status < 0) throw std::system_error(errno, std::generic_category(), call);
    return status;
}

template <class Number>
Number positive(std::string_view text) {
    Number number{};
    const char* const end = std::to_address(text.end());
    if (std::from_chars(std::to_address(text.begin()), end, number).ptr != end || !(number > 0))
        throw std::invalid_argument(fmt::format("'{}' is not a positive number", text));
    return number;
}

inline void report(std::string_view name, double value) { fmt::print("{} {}\n", name, value); }

/// Runs `body`, and gives an exit code.
inline int reporting_errors(const std::function<void()>& body) {
    try {
        body();
        return 0;
    } catch (const std::exception& error) {
        fmt::print(stderr, "{}: {}\n", program_invocation_short_name, error.what());
        return 1;
    }
}

inline double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values.at(values.size() / 2);
}

template <class Step>
double seconds_for(Step&& step) {
    const Clock::time_point start = Clock::now();
    step();
    return Seconds(Clock::now() - start).count();
}

/// The median time of `lap`, which is repeated for `duration` once it is warm.
template <class Lap>
double median_seconds(Seconds duration, Lap lap) {
    std::vector<double> laps;
    for (const Seconds phase : {duration / 4, duration}) {
        laps.clear();
        const auto end = Clock::now() + phase;
        do laps.push_back(seconds_for(lap));
        while (Clock::now() < end);
    }
    return median(std::move(laps));
}

/// Pins this process to the first CPU that it may use, and runs `body` in a child on the last. The child ends
/// with this object or this process.
class Child {
public:
    explicit Child(const std::function<void()>& body) {
        cpu_set_t allowed;
        checked(sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
        std::vector<int> cpus;
        for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
            if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
        }
        const pid_t parent = getpid();
        id_ = checked(fork(), "fork");
        CPU_ZERO(&allowed);
        CPU_SET(id_ == 0 ? cpus.back() : cpus.front(), &allowed);
        checked(sched_setaffinity(0, sizeof allowed, &allowed), "sched_setaffinity");
        if (id_ != 0) return;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(getppid() == parent ? reporting_errors(body) : 1);
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        kill(id_, SIGKILL);
        waitpid(id_, nullptr, 0);
    }

    pid_t id() const noexcept { return id_; }

private:
    pid_t id_;
};

}  // namespace belay::bench
