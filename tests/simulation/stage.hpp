#pragma once

#include "simulation/ledger.hpp"

#include <chrono>
#include <memory>
#include <optional>

namespace belay::test {

using namespace std::chrono_literals;

struct Side {
    /// Holds on to a handle or an operation, until the test is over or has this side drop all it has.
    template <class T>
    T& keep(T value) {
        auto held = std::make_shared<T>(std::move(value));
        kept.push_back(held);
        return *held;
    }

    std::optional<Worker> worker;
    Connection connection;
    std::vector<std::shared_ptr<void>> kept;
};

/// Two connected workers in a simulation. The operation under test belongs to the near one.
class Stage {
public:
    /// Several pieces, frames and requests long.
    static constexpr std::size_t large = 600;

    Stage(std::uint64_t seed, bool native, Duration linger);

    Block& zeroed(Side& side, std::size_t size);
    Block& patterned(Side& side, std::size_t size, std::uint64_t seed);
    /// `owner` lends `block` and keeps the lease, and the other side opens it.
    RemoteRegion share(Side& owner, Block& block, std::span<const Range> pages = {},
                       Path path = Path::automatic);
    /// `owner` offers `block`, and the other side receives it.
    RemoteRegion offer(Side& owner, Block& block);
    Side& other(const Side& side) { return &side == &near ? far : near; }

    /// False once all is at rest.
    bool step();
    void settle();
    /// The value, if the operation gives one before all is at rest.
    template <class T>
    std::optional<T> poll(Operation<T> operation) {
        settle();
        if (!operation.ready()) return std::nullopt;
        Result<T> result = std::move(operation).take();
        return result ? std::optional<T>(std::move(*result)) : std::nullopt;
    }
    /// All that `next` gives, call after call.
    template <class Next>
    auto drain(Next next) {
        std::vector<typename decltype(poll(next()))::value_type> items;
        while (auto item = poll(next())) items.push_back(std::move(*item));
        return items;
    }

    void insist_connected();
    /// Drops every handle, and insists that nothing is left.
    void wind_down();

    Ledger ledger;
    Simulation simulation;
    Side near, far;
    Lease* last_lease = nullptr;  ///< Of share().
};

}  // namespace belay::test
