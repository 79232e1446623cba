#pragma once

#include "memory/slow_step.hpp"
#include "memory/storage.hpp"
#include "runtime/loop.hpp"
#include "runtime/signal.hpp"

#include <map>

namespace belay::detail {

/// Runs a worker's slow steps on other threads. They are part of a connection's work, so a worker that is
/// going waits for them as for that.
class SlowSteps : Immovable {
public:
    explicit SlowSteps(Loop& loop) noexcept : loop_(loop) {}

    /// Holds `memory` until the step is over. Cancelling stops only the wait.
    Operation<void> run(SlowStep step, const Buffer& memory);

private:
    struct Running {
        Buffer memory;  ///< This copy is the last to go, so that its owner is released on the loop's thread.
        Signal<void> done;
    };
    using Steps = std::multimap<std::pair<const Region*, const void*>, Running>;

    void finish(Steps::iterator step, const Result<void>& result) noexcept;

    Loop& loop_;
    Steps running_;  // By their region and their goal.
};

}  // namespace belay::detail
