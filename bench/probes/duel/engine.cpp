// One request's KV cache, in scattered blocks: by the engine, by one contiguous write, and by UCX piece by
// piece.
#include "contests.hpp"
#include "ucx_end.hpp"

#include <belay/kv.hpp>

#include <numeric>
#include <random>

namespace belay::bench {

namespace {

constexpr std::size_t layers = 32, heads = 8, head_size = 128, tokens_per_block = 16, element_size = 2;
constexpr std::size_t piece = tokens_per_block * heads * head_size * element_size;

// A request has half of the pool's blocks.
std::vector<std::size_t> drawn(std::size_t count, unsigned seed) {
    std::vector<std::size_t> blocks(2 * count);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, std::mt19937(seed));
    blocks.resize(count);
    return blocks;
}

std::vector<Segment> pieces_between(std::span<const std::size_t> local, std::span<const std::size_t> remote) {
    std::vector<Segment> pieces;
    for (std::size_t half = 0; half < 2 * layers; ++half) {
        const std::size_t first = half * 2 * local.size();
        for (std::size_t block = 0; block < local.size(); ++block)
            pieces.push_back({(first + local[block]) * piece, (first + remote[block]) * piece, piece});
    }
    return pieces;
}

}  // namespace

// The leader is the decoder, and `size` counts tokens. The memory is the program's own, as a tensor's would
// be.
void engine(const Bout& bout) {
    Arena& arena = bout.arena;
    const bool leads = arena.leads();
    const std::size_t count = (bout.size + tokens_per_block - 1) / tokens_per_block;
    const std::size_t layer_size = 2 * 2 * count * piece, moved = layers * layer_size / 2;
    const std::vector<std::size_t> ours = drawn(count, leads ? 1 : 2), theirs = drawn(count, leads ? 2 : 1);
    auto* const storage = static_cast<std::byte*>(std::aligned_alloc(4096, layers * layer_size));
    std::memset(storage, leads ? 0 : 1, layers * layer_size);
    const Buffer memory = Buffer::adopt({storage, layers * layer_size}, nullptr);

    kv::Engine engine(bout.transport + "://127.0.0.1:0");
    std::vector<kv::Tensor> tensors;
    tensors.reserve(layers);
    for (std::size_t layer = 0; layer < layers; ++layer) {
        tensors.push_back({memory.slice(layer * layer_size, layer_size),
                           "bfloat16",
                           element_size,
                           {2, 2 * count, tokens_per_block, heads, head_size}});
    }
    const kv::Pool pool = engine.register_tensors(std::move(tensors), 1);
    const auto by_engine = [&](std::size_t requests) {
        for (std::size_t request = 0; request < requests; ++request) {
            kv::Job job = leads ? kv::Job() : pool.grant(ours);
            const std::string ticket = arena.exchange(leads ? "" : job.ticket());
            if (leads) job = pool.read(ticket, ours, {.timeout = std::chrono::minutes(1)});
            if (job.wait() != kv::Outcome::completed) job.error().raise();
        }
    };

    BelayEnd belay(bout);
    if (leads) belay.worker.run(belay.connection.offer(memory.slice(0, moved)));
    const RemoteRegion region = leads ? RemoteRegion() : belay.worker.run(belay.connection.receive_region());
    const auto contiguously = [&](std::size_t requests) {
        for (std::size_t request = 0; request < requests; ++request) {
            if (!leads)
                belay.worker.run(belay.connection.write(memory.slice(0, moved), region, {.notify = 1}));
            if (leads) belay.worker.run(belay.connection.notification());
        }
    };

    UcxEnd ucx(arena, bout.transport, memory.size(), storage);
    const std::vector<Segment> pieces = pieces_between(ours, theirs);
    const auto progress = [&] { ucx.progress(); };
    const auto by_ucx = [&](bool pulls) {
        return [&, pulls](std::size_t requests) {
            for (std::size_t request = 0; request < requests; ++request) {
                if (pulls == leads) pulls ? ucx.get(pieces) : ucx.put(pieces);
                arena.meet(progress);
            }
        };
    };

    const std::array entrants{Entrant{by_engine}, Entrant{by_ucx(true), progress},
                              Entrant{by_ucx(false), progress}, Entrant{contiguously, belay.poller()}};
    const auto times = arena.compete(entrants, bout.duration);
    if (leads) {
        const auto bandwidths = [&](const std::vector<double>& rival, const char* our_name,
                                    const char* its_name) {
            const auto [our_time, its_time] = median_pair(times.front(), rival);
            report(our_name, static_cast<double>(moved) / our_time);
            report(its_name, static_cast<double>(moved) / its_time);
        };
        bandwidths(median(times[1]) < median(times[2]) ? times[1] : times[2], "belay", "ucx");
        bandwidths(times[3], "scattered", "contiguous");
    }
    arena.leave();
}

}  // namespace belay::bench
