// Belay against UCX, in the same two processes.
#include "contests.hpp"

#include <ucp/api/ucp.h>

#include <map>

namespace belay::bench {

BelayEnd::BelayEnd(const Bout& bout) {
    Listener listener = worker.listen(bout.transport + "://127.0.0.1:0");
    const std::string peer = bout.arena.exchange(listener.address());
    connection = worker.run(bout.arena.leads() ? worker.connect(peer) : listener.accept());
    bout.arena.meet(poller());
}

void report_duel(const Bout& bout, std::span<const std::vector<double>> times, double steps) {
    if (bout.with_bare) {
        const auto [ours, least] = median_pair(times.front(), times.back());
        report("beside-bare", ours / steps);
        report("bare", least / steps);
        times = times.first(times.size() - 1);
    }
    const auto [ours, theirs] =
        median_pair(times.front(), *std::ranges::min_element(times.subspan(1), {}, median));
    report("belay", ours / steps);
    report("ucx", theirs / steps);
}

namespace {

void run(std::span<char*> arguments) {
    if (arguments.size() == 2 && std::string_view(arguments[1]) == "version")
        return fmt::print("{}\n", ucp_get_version_string());
    const std::map<std::string_view, void (*)(const Bout&)> contests{
        {"latency", latency},  {"consumed", consumed}, {"stream", stream}, {"write", write},
        {"read", read},        {"pages", pages},       {"engine", engine}, {"bare-write", write},
        {"bare-pages", pages}, {"bare-stream", stream}};
    if (arguments.size() != 5 || !contests.contains(arguments[1]))
        throw std::invalid_argument(
            "give latency, consumed, stream, write, read, pages, engine, bare-write, bare-pages or "
            "bare-stream; "
            "TRANSPORT; SIZE; SECONDS");
    const auto size = positive<std::size_t>(arguments[3]);
    const Seconds duration(positive<double>(arguments[4]));
    Arena::run([&](Arena& arena) {
        contests.at(arguments[1])(
            {arena, arguments[2], size, duration, std::string_view(arguments[1]).starts_with("bare-")});
    });
}

}  // namespace
}  // namespace belay::bench

int main(int argc, char** argv) {
    return belay::bench::reporting_errors([&] { belay::bench::run({argv, argv + argc}); });
}
