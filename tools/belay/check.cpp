#include "check.hpp"

#include "check/catalogue.hpp"
#include "check/client.hpp"
#include "check/server.hpp"
#include "info/report.hpp"
#include "perf/names.hpp"
#include "perf/report.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/listening.hpp"

#include <fmt/core.h>
#include <fmt/format.h>

#include <strings.h>
#include <sys/utsname.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace belay::cli {
namespace check {
namespace {

std::string describe_host() {
    utsname system{};
    ::uname(&system);
    return fmt::format("{} {} on {}\n{}", system.sysname, system.release, system.machine,
                       as_text(diagnose()));
}

void print_section(std::string_view title, const std::string& text) {
    print_line(fmt::format("== {}", title));
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) print_line(without_controls(line));
    print_line("");
}

void print_result(std::string_view rule, std::string_view verdict, std::string_view text) {
    print_line(without_controls(fmt::format("{:<5} {:<9} {}", rule, verdict, text)));
}

void listen(const CheckCommand& command, const std::string& secret) {
    const std::string description = describe_host();
    Worker worker({.secret = secret, .peer_memory_limit = listener_memory_limit});
    Listener listener = worker.listen(command.address);
    announce(listener, secret);
    worker.run(serve_checks(worker, std::move(listener), description));
}

std::vector<const Trial*> trials_for(const CheckCommand& command) {
    std::vector<const Trial*> chosen;
    for (const Trial& trial : all_trials()) {
        if (command.rules.empty() || std::ranges::count(command.rules, trial.rule) != 0)
            chosen.push_back(&trial);
    }
    return chosen;
}

/// A step that hangs leaves each later step half of an even share, and one step never takes most of the time.
Duration limit_for_step(Duration left, Duration total, Duration::rep steps_after, Duration::rep steps) {
    const Duration reserved = total / steps / 2 * steps_after;
    const Duration share = std::max(left - reserved, left / (steps_after + 1));
    return std::min(share, total / std::min<Duration::rep>(steps, 5));
}

struct Tally {
    std::size_t held = 0, failed = 0, not_tried = 0;
    std::vector<Measurement> measurements;
};

void record(const Trial& trial, const Outcome& outcome, Tally& tally) {
    const std::string remark = outcome.remark.empty() ? "" : fmt::format(" ({})", outcome.remark);
    if (outcome.verdict == Verdict::held && outcome.measurement) {
        tally.measurements.push_back(*outcome.measurement);
    } else if (outcome.verdict == Verdict::held) {
        ++tally.held;
        print_result(trial.rule, "held", fmt::format("{}{}", trial.claim, remark));
    } else {
        const bool failed = outcome.verdict == Verdict::failed;
        ++(failed ? tally.failed : tally.not_tried);
        print_result(trial.rule, failed ? "FAILED" : "not tried", trial.claim);
        for (const std::string& cause : outcome.causes) print_result("", "", "  " + cause);
    }
}

Tally run_trials(Client& client, const CheckCommand& command, Clock::time_point deadline) {
    const std::vector<const Trial*> trials = trials_for(command);
    const auto steps = static_cast<Duration::rep>(trials.size());
    Duration::rep steps_after = steps;
    Tally tally;
    print_line("== Guarantees");
    for (const Trial* trial : trials) {
        const Duration limit = limit_for_step(deadline - Clock::now(), command.timeout, --steps_after, steps);
        record(*trial, client.run(*trial, limit), tally);
    }
    if (!command.rules.empty()) return tally;
    for (const Untried& untried : untried_rules()) print_result(untried.rule, "not tried", untried.why);
    tally.not_tried += untried_rules().size();
    return tally;
}

void check(const CheckCommand& command, const std::string& secret) {
    const Clock::time_point start = Clock::now();
    // This comes first, since it is all that there is to report if the hosts cannot connect.
    print_section("This host", describe_host());
    Client client(command.address, secret, command.path, command.timeout / 4);
    print_section("The listener, as it was when it started", client.listener_description());

    const ConnectionInfo& info = client.info();
    print_section(
        "Connection",
        fmt::format(
            "Peer: {}\nTransport: {}\nReason: {}\nDevices: {}\nPath of leases: {}\nFence at this end: {}\n"
            "Secret: {}\nSize of large transfers: {}",
            info.peer, info.transport, info.reason,
            info.devices.empty() ? "none" : fmt::to_string(fmt::join(info.devices, ", ")),
            name_of(command.path), to_string(info.fence), secret.empty() ? "none" : "in use",
            format_size(client.bulk())));

    const Tally tally = run_trials(client, command, start + command.timeout);
    if (!tally.measurements.empty()) print_line("\n== Speed");
    const std::unique_ptr<Report> table = make_table_report();
    for (const Measurement& measurement : tally.measurements) table->add(measurement);
    print_line(fmt::format("\n{} held, {} failed, {} not tried, in {}", tally.held, tally.failed,
                           tally.not_tried, format_time(Clock::now() - start)));
    if (tally.failed != 0)
        throw Failure(ExitCode::broken_guarantee, fmt::format("{} of the checks failed", tally.failed));
}

}  // namespace
}  // namespace check

std::string parse_rule(const std::string& word) {
    std::set<std::string> rules;
    for (const check::Trial& trial : check::all_trials()) rules.emplace(trial.rule);
    for (const std::string& rule : rules) {
        if (::strcasecmp(rule.c_str(), word.c_str()) == 0) return rule;
    }
    throw Failure(ExitCode::usage,
                  fmt::format("'{}' is not a rule that can be tried: {}", word, fmt::join(rules, ", ")));
}

void run(const CheckCommand& command) {
    const std::string secret = read_secret(command.secret);
    command.listen ? check::listen(command, secret) : check::check(command, secret);
}

}  // namespace belay::cli
