#include "transport/sim/world.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

namespace belay::detail::sim {

Node::Node(World& world, Loop& loop, Ref<RefCounted> keeper)
    : keeper_(std::move(keeper)), world_(world), loop_(loop), id_(world.next_node_id_++) {
    world.nodes_.push_back(*this);
}

TimePoint Node::now() const noexcept { return world_.now(); }

void Node::fill_random(Bytes bytes) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(world_.random.below(256));
}

void Node::run_until_ready(OperationState& operation) {
    stalled = false;
    world_.run_until_ready(operation);
}

void Node::run_in_background(std::function<void()> job) { world_.soon(std::move(job)); }

// A timer wakes the worker on time. Any other work waits a little for its turn.
TimePoint Node::next_turn() {
    const TimePoint work = stalled ? never : loop_.next_work();
    if (work > now()) {
        turn_due_ = never;
        return work;
    }
    if (turn_due_ == never) turn_due_ = after(now(), world_.any_delay());
    return turn_due_;
}

World::World(const SimulationOptions& options)
    : random(options.seed),
      oracle([this](const std::string& reason) { report_violation(reason); }),
      options_(options) {}

Duration World::any_delay() {
    std::uint64_t most = options_.max_delay.count();
    if (!random.one_in(16)) most /= 8;
    if (!random.one_in(4)) most /= 8;
    return Duration(random.one_to(std::max<std::uint64_t>(most, 1)));
}

void World::at(TimePoint time, std::function<void()> event) {
    if (time != never) events_.emplace(time, std::move(event));
}

bool World::step(TimePoint limit) {
    if (violation_) throw SimulationFailure(*violation_);
    TimePoint due = events_.empty() ? never : events_.begin()->first;
    Node* chosen = nullptr;
    for (Node& node : nodes_) {
        const TimePoint turn = node.next_turn();
        if (turn >= due) continue;
        due = turn;
        chosen = &node;
    }
    if (due == never || due > limit) return false;

    now_ = std::max(now_, due);
    record(now_.time_since_epoch().count());
    if (chosen != nullptr) {
        chosen->turn_due_ = never;
        chosen->loop_.poll();
    } else {
        events_.extract(events_.begin()).mapped()();
    }
    if (violation_) throw SimulationFailure(*violation_);
    return true;
}

void World::run_until(TimePoint end) {
    while (step(end)) {
    }
    now_ = std::max(now_, end);
}

void World::run_until_ready(const OperationState& operation) {
    const TimePoint limit = after(now_, options_.time_limit);
    while (!operation.ready()) {
        if (step(limit)) continue;
        throw SimulationFailure(with_seed_and_time(fmt::format(
            "the operation does not finish within the SimulationOptions::time_limit of {} ms: it may be "
            "deadlocked, or wait for a stalled worker or another thread",
            options_.time_limit / std::chrono::milliseconds(1))));
    }
}

void World::report_violation(std::string_view reason) {
    if (!violation_) violation_ = with_seed_and_time(reason);
}

void World::record(std::uint64_t fact) noexcept {
    constexpr std::uint64_t odd_multiplier = 0x9e37'79b9'7f4a'7c15;
    fingerprint_ = (std::rotl(fingerprint_, 23) ^ fact) * odd_multiplier;
}

std::string World::with_seed_and_time(std::string_view reason) const {
    return fmt::format("{} (seed {}, at {} ns)", reason, options_.seed, now_.time_since_epoch().count());
}

}  // namespace belay::detail::sim
