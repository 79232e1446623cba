// What Belay adds to a hand-written verbs loop, for callgrind to count. Both ends are in this thread, so on
// Soft-RoCE a completion is there when it is first polled for, and no spinning is counted.
#include "probe.hpp"
#include "raw_verbs.hpp"

#include <belay/belay.hpp>

#include <dlfcn.h>
#include <valgrind/callgrind.h>

#include <array>

namespace belay::bench {
namespace {

constexpr std::size_t operations_per_lap = 512;
constexpr std::size_t counted_laps = 3;
constexpr std::size_t most_in_flight = 64;
constexpr std::array<std::byte, 8> payload{};

ibv_context* newest_context = nullptr;

/// Counts the doorbells and completions of the newest queue pair's device, for as long as it exists.
class Tally {
public:
    Tally() {
        doorbells = completions = 0;
        genuine = newest_context->ops;
        newest_context->ops.post_send = [](ibv_qp* queue_pair, ibv_send_wr* chain, ibv_send_wr** refused) {
            ++doorbells;
            return genuine.post_send(queue_pair, chain, refused);
        };
        newest_context->ops.poll_cq = [](ibv_cq* queue, int most, ibv_wc* found) {
            const int count = genuine.poll_cq(queue, most, found);
            completions += count;
            return count;
        };
    }
    Tally(const Tally&) = delete;
    Tally& operator=(const Tally&) = delete;
    ~Tally() { newest_context->ops = genuine; }

    static inline double doorbells = 0, completions = 0;

private:
    static inline ibv_context_ops genuine{};
};

/// `lap` does `operations_per_lap` operations, in bursts of the size that it is given.
void count(std::string_view name, const std::function<void(std::size_t)>& lap,
           std::initializer_list<std::size_t> bursts = {1, most_in_flight}) {
    for (const std::size_t burst : bursts) {
        const std::string label = fmt::format("{}.{}", name, burst);
        lap(burst);
        {
            const Tally tally;
            lap(burst);
            report(label + ".doorbells", Tally::doorbells / operations_per_lap);
            report(label + ".completions", Tally::completions / operations_per_lap);
        }
        const std::string dump = fmt::format("{} {}", label, operations_per_lap);
        for (std::size_t i = 0; i < counted_laps; ++i) {
            CALLGRIND_ZERO_STATS;
            lap(burst);
            CALLGRIND_DUMP_STATS_AT(dump.c_str());
        }
    }
}

Task<> writes(Connection connection, Buffer local, RemoteRegion remote, std::size_t burst) {
    std::array<Operation<void>, most_in_flight> pending;
    for (std::size_t done = 0; done < operations_per_lap; done += burst) {
        for (std::size_t i = 0; i < burst; ++i) pending[i] = connection.write(local, remote);
        for (std::size_t i = 0; i < burst; ++i) co_await pending[i];
    }
}

Task<> messages(Connection sender, Connection receiver, std::size_t burst) {
    for (std::size_t done = 0; done < operations_per_lap; done += burst) {
        for (std::size_t i = 0; i < burst; ++i) co_await sender.send(payload);
        for (std::size_t i = 0; i < burst; ++i) co_await receiver.receive();
    }
}

// The pieces are too large to go inline, and none follows another.
std::vector<Segment> scattered_pieces() {
    constexpr std::size_t stride = RawLoop::scattered_area / operations_per_lap;
    std::vector<Segment> segments;
    while (segments.size() < operations_per_lap)
        segments.push_back({segments.size() * stride, (segments.size() * stride) + (stride / 2), stride / 4});
    return segments;
}

// Small work stays on the first rail, whose device is the one that the other rows use.
void count_on_rails(const std::string& address) {
    ibv_context* const first = newest_context;
    Worker worker({.verbs = {.devices = {"all"}}});
    Listener listener = worker.listen(address);
    Connection near = worker.run(worker.connect(listener.address()));
    const Connection far = worker.run(listener.accept());
    if (near.rails().size() < 2) throw std::runtime_error("there must be two RDMA devices");
    newest_context = first;
    const Buffer local = worker.allocate(payload.size());
    const RemoteRegion remote = worker.run(near.request_region(payload.size(), {.path = Path::native}));
    count("write.rails", [&](std::size_t burst) { worker.run(writes(near, local, remote, burst)); });
    count("message.rails", [&](std::size_t burst) { worker.run(messages(near, far, burst)); });
}

void run(std::span<char*> arguments) {
    if (arguments.size() != 2) throw std::invalid_argument("give the address of an RDMA device");
    Worker worker;
    const std::string address = fmt::format("verbs://{}:0", arguments[1]);
    Listener listener = worker.listen(address);
    Connection near = worker.run(worker.connect(listener.address()));
    const Connection far = worker.run(listener.accept());
    const Buffer local = worker.allocate(payload.size());
    const RemoteRegion remote = worker.run(near.request_region(payload.size(), {.path = Path::native}));
    const Buffer area = worker.allocate(RawLoop::scattered_area);
    const RemoteRegion remote_area = worker.run(near.request_region(area.size(), {.path = Path::native}));
    const std::vector<Segment> segments = scattered_pieces();
    RawLoop raw(newest_context, arguments[1], most_in_flight);

    CALLGRIND_START_INSTRUMENTATION;
    count("write.raw", [&](std::size_t burst) { raw.writes(operations_per_lap, burst); });
    count("write.belay", [&](std::size_t burst) { worker.run(writes(near, local, remote, burst)); });
    count("message.raw", [&](std::size_t burst) { raw.messages(operations_per_lap, burst); });
    count("message.belay", [&](std::size_t burst) { worker.run(messages(near, far, burst)); });
    count("piece.raw", [&](std::size_t) { raw.scattered_write(segments); }, {segments.size()});
    count("piece.belay", [&](std::size_t) { worker.run(near.write_segments(area, remote_area, segments)); },
          {segments.size()});
    count_on_rails(address);
    CALLGRIND_STOP_INSTRUMENTATION;
}

}  // namespace
}  // namespace belay::bench

// Stands in front of the library's, to learn which device Belay has opened.
ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    static void* const genuine = dlsym(RTLD_NEXT, "ibv_create_qp");
    belay::bench::newest_context = pd->context;
    return reinterpret_cast<decltype(&ibv_create_qp)>(genuine)(pd, qp_init_attr);
}

int main(int argc, char** argv) {
    return belay::bench::reporting_errors([&] { belay::bench::run({argv, argv + argc}); });
}
