#include "perf/measure.hpp"

#include "perf/peer_protocol.hpp"
#include "perf/stopwatch.hpp"
#include "perf/workload.hpp"

#include <belay/cuda.hpp>

#include <algorithm>

namespace belay::cli {
namespace {

// How much of a lap may go to reading the clock. Long laps would hide the outliers that percentiles are for.
constexpr double clock_share_for_latency = 0.1;
constexpr double clock_share_for_throughput = 0.002;

Stopwatch warm_up_watch(const Method& method) { return {method.duration / 4, 1}; }

/// Times `loop` once it is warm, and adds its operations and allocations to `totals`.
template <class Loop>
Task<Stopwatch> time_loop(Connection peer, Loop loop, Method method, double clock_share,
                          Measurement& totals) {
    Stopwatch warm_up = warm_up_watch(method);
    co_await loop(warm_up);
    co_await peer_allocations(peer);
    warm_up.stop();

    Stopwatch watch(method.duration, warm_up.ticks_per_lap_for(clock_share));
    const std::uint64_t before = co_await peer_allocations(peer);
    co_await loop(watch);
    // The answer also proves that every message has arrived, so the time runs until then.
    const std::uint64_t after = co_await peer_allocations(peer);
    watch.stop();

    totals.operations += watch.ticks();
    totals.own_allocations += watch.allocations();
    totals.peer_allocations += after - before;
    co_return watch;
}

double memcpys_per_second(Worker& worker, const Buffer& source, const Method& method) {
    const Buffer destination = worker.allocate(source.size());
    Stopwatch warm_up = warm_up_watch(method);
    copy_repeatedly(source, destination, warm_up);
    warm_up.stop();

    Stopwatch watch(method.duration, warm_up.ticks_per_lap_for(clock_share_for_throughput));
    copy_repeatedly(source, destination, watch);
    watch.stop();
    return watch.ticks_per_second();
}

}  // namespace

Task<Measurement> measure(Worker& worker, Connection peer, Verb verb, std::size_t size, Method method) {
    const Buffer host = worker.allocate_for_overwrite(size);
    std::ranges::fill(host.mutable_bytes(), std::byte{0x5a});
    const bool on_gpu = method.memory == Memory::cuda;
    Workload workload{peer, verb, on_gpu ? cuda::allocate(size) : host, {}};
    if (verb != Verb::send && on_gpu) {
        workload.remote = co_await request_gpu_region(peer, size, method.path);
    } else if (verb != Verb::send) {
        const Access access = is_atomic(verb) ? Access::all : Access::read_write;
        workload.remote = co_await peer.request_region(size, {.access = access, .path = method.path});
        // Pages that were never written may all be one page of zeros, which is unfairly quick to read.
        if (verb == Verb::read) co_await peer.write(workload.local, workload.remote);
    }
    Measurement result{.transport = peer.info().transport, .verb = verb, .size = size};

    const auto serial = [&](Stopwatch& watch) { return one_at_a_time(workload, watch); };
    Stopwatch latency = co_await time_loop(peer, serial, method, clock_share_for_latency, result);
    result.latency = latency.latency(verb == Verb::send ? 2 : 1);

    const auto parallel = [&](Stopwatch& watch) { return pipelined(workload, method.in_flight, watch); };
    const Stopwatch throughput =
        co_await time_loop(peer, parallel, method, clock_share_for_throughput, result);
    result.operations_per_second = throughput.ticks_per_second();

    result.memcpys_per_second = memcpys_per_second(worker, host, method);
    co_return result;
}

}  // namespace belay::cli
