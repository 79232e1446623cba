#include "perf/workload.hpp"

#include "perf/peer_protocol.hpp"

#include <belay/cuda.hpp>

#include <cstring>
#include <vector>

namespace belay::cli {
namespace {

/// Calls `loop` with a function that starts one operation, so that the choice is made outside the loop.
template <class Loop>
Task<> with_starter(Workload& work, Tag tag, Loop loop) {
    switch (work.verb) {
        case Verb::send:
            // A small message is sent as its bytes: a Buffer would only add a reference count.
            if (work.local.size() <= Message::small_capacity && !cuda::device_of(work.local)) {
                return loop([&work, tag, bytes = work.local.bytes()] { return work.peer.send(bytes, tag); });
            }
            return loop([&work, tag] { return work.peer.send(work.local, tag); });
        case Verb::write: return loop([&work] { return work.peer.write(work.local, work.remote); });
        case Verb::read: return loop([&work] { return work.peer.read(work.local, work.remote); });
        case Verb::fetch_add: return loop([&work] { return work.peer.fetch_add(work.remote, 1); });
        case Verb::compare_exchange:
            // The word starts as zero, so every exchange succeeds.
            return loop([&work] { return work.peer.compare_exchange(work.remote, 0, 0); });
    }
    return {};
}

template <class Start>
Task<> await_each(Workload& work, Start start, Stopwatch& watch) {
    const bool echoed = work.verb == Verb::send;
    watch.start();
    do {
        co_await start();
        if (echoed) co_await work.peer.receive();
    } while (watch.tick());
}

template <class Start>
Task<> keep_in_flight(std::size_t count, Start start, Stopwatch& watch) {
    std::vector<decltype(start())> window(count);
    auto oldest = window.begin();
    watch.start();
    do {
        if (*oldest) co_await *oldest;
        *oldest = start();
        if (++oldest == window.end()) oldest = window.begin();
    } while (watch.tick());
    for (auto& operation : window) {
        if (operation) co_await operation;
    }
}

}  // namespace

Task<> one_at_a_time(Workload& workload, Stopwatch& watch) {
    return with_starter(workload, request::echo,
                        [&](auto start) { return await_each(workload, start, watch); });
}

Task<> pipelined(Workload& workload, std::size_t in_flight, Stopwatch& watch) {
    return with_starter(workload, request::discard,
                        [&](auto start) { return keep_in_flight(in_flight, start, watch); });
}

void copy_repeatedly(const Buffer& from, const Buffer& to, Stopwatch& watch) {
    const auto source = from.bytes();
    const auto destination = to.mutable_bytes();
    watch.start();
    do {
        if (!source.empty()) std::memcpy(destination.data(), source.data(), source.size());
        asm volatile("" : : "r"(destination.data()) : "memory");  // or the compiler keeps only the last copy
    } while (watch.tick());
}

}  // namespace belay::cli
