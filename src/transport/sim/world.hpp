#pragma once

#include <belay/testing/options.hpp>

#include "runtime/loop.hpp"
#include "transport/sim/oracle.hpp"
#include "transport/sim/random.hpp"

#include <functional>
#include <map>
#include <optional>
#include <string>

namespace belay::detail::sim {

class World;

using NodeId = std::size_t;

/// A worker's place in a World.
class Node final : public Environment, public ListNode<Node> {
public:
    /// `keeper` keeps the world alive.
    Node(World& world, Loop& loop, Ref<RefCounted> keeper);

    World& world() const noexcept { return world_; }
    Loop& loop() const noexcept { return loop_; }
    NodeId id() const noexcept { return id_; }

    TimePoint now() const noexcept override;
    void fill_random(Bytes bytes) override;
    void run_until_ready(OperationState& operation) override;
    void run_in_background(std::function<void()> job) override;

    bool stalled = false;
    bool killed = false;

private:
    friend class World;

    TimePoint next_turn();

    Ref<RefCounted> keeper_;
    World& world_;
    Loop& loop_;
    NodeId id_;
    TimePoint turn_due_ = never;
};

/// Virtual time, and the one order in which everything happens.
class World : Immovable {
public:
    explicit World(const SimulationOptions& options);

    const SimulationOptions& options() const noexcept { return options_; }
    TimePoint now() const noexcept { return now_; }

    /// How long a step takes: usually next to nothing, and now and then long enough to be overtaken by many.
    Duration any_delay();
    /// Events that are due together happen in the order given.
    void at(TimePoint time, std::function<void()> event);
    void soon(std::function<void()> event) { at(after(now_, any_delay()), std::move(event)); }

    /// Returns false if nothing is due by `limit`.
    bool step(TimePoint limit);
    void run_until(TimePoint end);
    void run_until_ready(const OperationState& operation);

    /// Fails the run, from the end of this step on.
    void report_violation(std::string_view reason);
    void record(std::uint64_t fact) noexcept;
    std::uint64_t fingerprint() const noexcept { return fingerprint_; }

    Random random;
    Oracle oracle;

private:
    friend class Node;

    std::string with_seed_and_time(std::string_view reason) const;

    SimulationOptions options_;
    TimePoint now_;
    std::multimap<TimePoint, std::function<void()>> events_;
    List<Node> nodes_;
    NodeId next_node_id_ = 1;
    std::uint64_t fingerprint_ = 0;
    std::optional<std::string> violation_;
};

}  // namespace belay::detail::sim
