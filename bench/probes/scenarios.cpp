// The shapes of work that `belay perf` does not cover. Each measures its own baseline, moments apart.
#include "peer.hpp"

#include <belay/rpc.hpp>

#include <sys/resource.h>

#include <array>
#include <ctime>
#include <fstream>
#include <map>
#include <random>

namespace belay::bench {
namespace {

constexpr std::size_t page_size = 4096;
constexpr std::size_t calls_per_lap = 32;
constexpr std::array<std::byte, 8> small_message{};

struct Bench {
    Connection connect() { return worker.run(worker.connect(peer.address())); }

    std::size_t count;
    Seconds duration;
    Peer peer;
    Worker worker{};
    Connection connection = connect();
};

/// `count` ranges of `size` bytes, in no order and with none next to another, within twice their total.
std::vector<Range> scattered(std::size_t count, std::size_t size) {
    std::vector<Range> ranges(count);
    for (std::size_t i = 0; i < count; ++i) ranges[i] = {2 * i * size, size};
    std::ranges::shuffle(ranges, std::mt19937(count));
    return ranges;
}

Task<> round_trips(Connection connection, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
        co_await connection.send(small_message, request::echo);
        co_await connection.receive();
    }
}

double round_trip_time(Bench& bench) {
    const auto lap = [&] { bench.worker.run(round_trips(bench.connection, calls_per_lap)); };
    return median_seconds(bench.duration, lap) / calls_per_lap;
}

void ask(Bench& bench, Tag request, std::span<const std::byte> argument = {}) {
    bench.worker.run(bench.connection.send(argument, request));
}

// ---- A KV cache: `count` scattered pages are lent, filled and revoked, against one region that stays open.

void kv_cache(Bench& bench) {
    Worker& worker = bench.worker;
    const std::vector<Range> pages = scattered(bench.count, page_size);
    const std::size_t size = pages.size() * page_size;
    const Buffer pool = worker.allocate(2 * size);
    Lease lease;
    const auto fill = [&] {
        ask(bench, request::fill);
        worker.run(lease.notification());
    };

    std::vector<double> leasing;
    const auto one_request = [&] {
        const double lending =
            seconds_for([&] { lease = worker.run(bench.connection.lend_pages(pool, pages)); });
        ask(bench, request::open, lease.token().bytes);
        fill();
        leasing.push_back(lending + seconds_for([&] { worker.run(lease.revoke()); }));
        ask(bench, request::forget);
    };
    report("scattered", static_cast<double>(size) / median_seconds(bench.duration, one_request));
    report("lend-and-revoke", median(leasing));
    if (pool.bytes()[pages.back().offset] == std::byte{0}) throw std::runtime_error("a page was not filled");

    lease = worker.run(bench.connection.lend(pool.slice(0, size)));
    ask(bench, request::open, lease.token().bytes);
    report("contiguous", static_cast<double>(size) / median_seconds(bench.duration, fill));
}

// ---- An empty call, against a message's round trip.

Task<> empty_calls(rpc::Client client) {
    for (std::size_t i = 0; i < calls_per_lap; ++i) co_await client.call("nothing");
}

void empty_call(Bench& bench) {
    report("round-trip", round_trip_time(bench));
    ask(bench, request::serve_rpc);
    const rpc::Client client(bench.connection);
    report("call",
           median_seconds(bench.duration, [&] { bench.worker.run(empty_calls(client)); }) / calls_per_lap);
}

// ---- The share of a core that a worker takes once its traffic has stopped.

void idle_worker(Bench& bench) {
    bench.worker.run(round_trips(bench.connection, calls_per_lap));
    const auto rest = std::chrono::duration_cast<Duration>(4 * bench.duration);
    const std::clock_t before = std::clock();
    const double elapsed = seconds_for([&] { bench.worker.run(bench.worker.sleep(rest)); });
    report("share", static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / elapsed);
}

// ---- One active connection, alone and among `count` that have each carried a message and are idle now.

double resident_bytes(pid_t process) {
    double total = 0, resident = 0;
    if (!(std::ifstream(fmt::format("/proc/{}/statm", process)) >> total >> resident))
        throw std::runtime_error("cannot read a process's memory use from /proc");
    return resident * static_cast<double>(sysconf(_SC_PAGESIZE));
}

void idle_connections(Bench& bench) {
    report("alone", round_trip_time(bench) / 2);
    const double own = resident_bytes(getpid()), peers = resident_bytes(bench.peer.id());
    std::vector<Connection> idle(bench.count);
    for (Connection& connection : idle) {
        connection = bench.connect();
        bench.worker.run(round_trips(connection, 1));
    }
    const double growth = std::max(resident_bytes(getpid()) - own, resident_bytes(bench.peer.id()) - peers);
    report("resident", growth / static_cast<double>(idle.size()));
    report("crowded", round_trip_time(bench) / 2);
}

// ---- Scaling: the time for `count` of something, and for ten times as many.

constexpr std::size_t piece_size = 64;

struct Pieces {
    Buffer local;
    RemoteRegion remote;
    std::vector<Segment> segments;
};

Task<> many_operations(Bench& bench, const Pieces& pieces) {
    std::vector<Operation<void>> writes;
    writes.reserve(pieces.segments.size());
    for (const Segment& piece : pieces.segments) {
        writes.push_back(bench.connection.write(pieces.local.slice(piece.local_offset, piece.size),
                                                pieces.remote.slice(piece.remote_offset, piece.size)));
    }
    for (Operation<void>& write : writes) co_await write;
}

Task<> many_segments(Bench& bench, const Pieces& pieces) {
    co_await bench.connection.write_segments(pieces.local, pieces.remote, pieces.segments);
}

Task<> many_leases(Bench& bench, const Pieces& pieces) {
    std::vector<Lease> leases;
    for (const Segment& piece : pieces.segments) {
        Lease lease = co_await bench.connection.lend(pieces.local.slice(piece.local_offset, piece.size));
        const Token token = lease.token();
        leases.push_back(std::move(lease));
        co_await bench.connection.send(token.bytes, request::open);
    }
    co_await round_trips(bench.connection, 1);
    for (Lease& lease : leases) co_await lease.revoke();
    co_await bench.connection.send(small_message, request::forget);
    co_await round_trips(bench.connection, 1);
}

// As with timeouts, all are cancelled before they are due.
Task<> many_timers(Bench& bench, const Pieces& pieces) {
    std::vector<Operation<void>> timers;
    timers.reserve(pieces.segments.size());
    for (const Segment& piece : pieces.segments)
        timers.push_back(bench.worker.sleep(std::chrono::seconds(60 + piece.remote_offset)));
    co_return;
}

Pieces pieces_for(Bench& bench, std::size_t count, Path path) {
    const std::size_t size = 2 * count * piece_size;
    Pieces pieces{bench.worker.allocate(size),
                  bench.worker.run(bench.connection.request_region(size, {.path = path})),
                  {}};
    for (const Range& range : scattered(count, piece_size))
        pieces.segments.push_back({range.offset, range.offset, range.size});
    return pieces;
}

// The two take turns, so that both see the cores equally far apart. A turn has several laps, of which the
// first finds the cache cold.
template <Task<> (*Work)(Bench&, const Pieces&), Path Way = Path::automatic>
void scaling(Bench& bench) {
    const Pieces few = pieces_for(bench, bench.count, Way), many = pieces_for(bench, 10 * bench.count, Way);
    const auto take_turn = [&](const Pieces& pieces, std::size_t count) {
        std::vector<double> laps(count);
        for (double& lap : laps) lap = seconds_for([&] { bench.worker.run(Work(bench, pieces)); });
        return median(std::move(laps));
    };
    std::vector<std::pair<double, double>> turns;
    for (const auto end = Clock::now() + (2 * bench.duration); turns.size() < 7 || Clock::now() < end;)
        turns.emplace_back(take_turn(few, 9), take_turn(many, 3));
    std::ranges::sort(turns, {}, [](const auto& turn) { return turn.second / turn.first; });
    report("few", turns[turns.size() / 2].first);
    report("many", turns[turns.size() / 2].second);
}

void run(std::span<char*> arguments) {
    const std::map<std::string_view, void (*)(Bench&)> scenarios{
        {"kv", kv_cache},
        {"rpc", empty_call},
        {"idle", idle_worker},
        {"connections", idle_connections},
        {"operations", scaling<many_operations, Path::checked>},  // on shm, native ones are never in flight
        {"segments", scaling<many_segments>},
        {"leases", scaling<many_leases>},
        {"timers", scaling<many_timers>}};
    if (arguments.size() != 5 || !scenarios.contains(arguments[1])) {
        throw std::invalid_argument(
            "give kv, rpc, idle, connections, operations, segments, leases or timers; TRANSPORT; COUNT; "
            "SECONDS");
    }
    rlimit descriptors{};
    checked(getrlimit(RLIMIT_NOFILE, &descriptors), "getrlimit");
    descriptors.rlim_cur = descriptors.rlim_max;
    checked(setrlimit(RLIMIT_NOFILE, &descriptors), "setrlimit");

    Bench bench{positive<std::size_t>(arguments[3]), Seconds(positive<double>(arguments[4])),
                Peer(arguments[2])};
    scenarios.at(arguments[1])(bench);
}

}  // namespace
}  // namespace belay::bench

int main(int argc, char** argv) {
    return belay::bench::reporting_errors([&] { belay::bench::run({argv, argv + argc}); });
}
