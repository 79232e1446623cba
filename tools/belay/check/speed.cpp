// The measurements of `belay perf`, each as a step with a time limit.

#include "check/catalogue.hpp"
#include "perf/measure.hpp"
#include "perf/peer_protocol.hpp"

#include <algorithm>

namespace belay::cli::check {
namespace {

enum class Scale { small, large };

template <Verb Measured, Scale Size>
Task<> measure_speed(ClientSide& side) {
    constexpr std::size_t largest_size = std::size_t{1} << 20;
    const std::size_t size = Size == Scale::small ? sizeof(std::uint64_t) : std::min(side.bulk, largest_size);
    Method method{.path = side.path};
    // What is in flight when the time is up must still cross the link.
    if (Size == Scale::large) method.in_flight = 4 * side.bulk / size;
    side.measurement = co_await measure(side.worker, side.peer, Measured, size, method);
    co_await side.peer.close();
}

Task<> be_measured(ListenerSide& side) {
    const Result<void> end = co_await side.worker.spawn(answer_requests(side.peer)).result();
    if (end.error().code() != Errc::closed) end.error().raise();
}

}  // namespace

std::vector<Trial> speed_trials() {
    return {
        {"speed", "Small messages", measure_speed<Verb::send, Scale::small>, be_measured},
        {"speed", "Large messages", measure_speed<Verb::send, Scale::large>, be_measured},
        {"speed", "Small writes", measure_speed<Verb::write, Scale::small>, be_measured},
        {"speed", "Large writes", measure_speed<Verb::write, Scale::large>, be_measured},
        {"speed", "Small reads", measure_speed<Verb::read, Scale::small>, be_measured},
        {"speed", "Large reads", measure_speed<Verb::read, Scale::large>, be_measured},
        {"speed", "Atomics", measure_speed<Verb::fetch_add, Scale::small>, be_measured},
    };
}

}  // namespace belay::cli::check
