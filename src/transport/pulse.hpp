#pragma once

#include <belay/detail/list.hpp>

#include "base/fork.hpp"
#include "runtime/timer.hpp"

#include <functional>

namespace belay::detail {

/// Calls a function at intervals, even while its worker is too busy to poll. All pulses share one thread,
/// which exists only while there are some.
class Pulse : public ListNode<Pulse> {
public:
    /// `beat` must not block. Throws if the thread cannot be started.
    Pulse(Duration interval, std::function<void()> beat);
    /// Waits for a beat that is under way.
    ~Pulse();

private:
    struct Drummer;

    Duration interval_;
    std::function<void()> beat_;
    TimePoint due_;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail
