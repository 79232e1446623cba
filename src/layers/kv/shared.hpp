#pragma once

#include <belay/foreign.hpp>
#include <belay/worker_thread.hpp>

#include "base/fork.hpp"
#include "layers/kv/claimant.hpp"
#include "layers/kv/granter.hpp"

namespace belay::detail::kv {

/// The part of an engine that lives on its worker.
struct Core {
    Worker& worker;
    Granter granter;
    Claimant claimant;
    TaskGroup preparing{worker};
};

/// What an Engine, its pools and its jobs share. Any thread may use it.
struct Shared {
    /// Has the worker call `function(Core&)`. After the engine's close, the function is only destroyed.
    template <class Function>
    void post(Function function) const {
        core.post([function = std::move(function)](std::unique_ptr<Core>& running) mutable {
            if (running) function(*running);
        });
    }
    /// Throws in a forked child, where a lock may be held by a thread that is not there.
    Ledger& checked_ledger() const;

    std::shared_ptr<Ledger> ledger;
    std::string address{};
    Foreign<std::unique_ptr<Core>> core{};
    std::optional<WorkerThread> thread{};
    Duration linger = Options().linger;
    std::once_flag closing{};
    ForkGuard fork_guard{};
};

}  // namespace belay::detail::kv
