#include "perf.hpp"

#include "perf/cpus.hpp"
#include "perf/measure.hpp"
#include "perf/peer_process.hpp"
#include "perf/peer_protocol.hpp"
#include "perf/report.hpp"
#include "support/failure.hpp"
#include "support/listening.hpp"

#include <belay/belay.hpp>

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace belay::cli {
namespace {

void listen(const PerfCommand& command, const Options& options) {
    Worker worker(options);
    Listener listener = worker.listen(command.address);
    announce(listener, options.secret);
    worker.run(serve_clients(worker, std::move(listener)));
}

std::vector<Verb> verbs_of(const PerfCommand& command) {
    if (!command.verbs.empty()) return command.verbs;
    if (command.method.memory == Memory::cuda) return {Verb::send, Verb::write, Verb::read};
    return {Verb::send, Verb::write, Verb::read, Verb::fetch_add, Verb::compare_exchange};
}

void measure_against(const std::string& address, const PerfCommand& command, const Options& options,
                     Report& report) {
    Worker worker(options);
    Connection peer = worker.run(worker.connect(address));
    worker.run(greet(peer));
    for (const Verb verb : verbs_of(command)) {
        const auto sizes = is_atomic(verb) ? std::vector{sizeof(std::uint64_t)} : command.sizes;
        for (const std::size_t size : sizes) {
            report.add(worker.run(measure(worker, peer, verb, size, command.method)));
        }
    }
}

void measure_remote_peer(const PerfCommand& command, const Options& options, Report& report) {
    if (command.transports.empty()) return measure_against(command.address, command, options, report);
    if (command.address.find("://") != std::string::npos) {
        throw Failure(ExitCode::usage, "name the transport in ADDRESS or with --transport, not both");
    }
    for (const std::string& transport : command.transports) {
        measure_against(fmt::format("{}://{}", transport, command.address), command, options, report);
    }
}

std::vector<std::string> local_transports(const PerfCommand& command) {
    if (!command.transports.empty()) return command.transports;
    const char* setting = std::getenv("BELAY_TRANSPORT");
    const std::string preferred = setting != nullptr ? setting : "";
    if (preferred.empty() || preferred == "auto") return {"shm", "tcp"};
    return {preferred};
}

void measure_local_peers(const PerfCommand& command, const Options& options, Report& report) {
    const CpuPair cpus = choose_cpus();
    const bool bare_ipv6 = command.host.find(':') != std::string::npos && !command.host.starts_with('[');
    const std::string host = bare_ipv6 ? fmt::format("[{}]", command.host) : command.host;
    for (const std::string& transport : local_transports(command)) {
        pin_to(cpus.peer);  // for the peer to inherit
        const PeerProcess peer(fmt::format("{}://{}:0", transport, host), options);
        pin_to(cpus.own);
        measure_against(peer.address(), command, options, report);
    }
}

}  // namespace

void run(const PerfCommand& command) {
    const Options options{.polling = command.polling, .secret = read_secret(command.secret)};
    if (command.listen) return listen(command, options);

    if (command.method.memory == Memory::cuda && std::ranges::any_of(command.verbs, is_atomic))
        throw Failure(ExitCode::usage, "atomics need host memory; leave them out, or --memory cuda");

    const auto report =
        command.json ? make_json_report(command.method, command.polling) : make_table_report();
    if (command.address.empty()) {
        measure_local_peers(command, options, *report);
    } else {
        measure_remote_peer(command, options, *report);
    }
    report->finish();
}

}  // namespace belay::cli
