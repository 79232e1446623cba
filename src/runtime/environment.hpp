#pragma once

#include <belay/detail/operation_state.hpp>

#include "base/bytes.hpp"
#include "runtime/timer.hpp"

#include <functional>

namespace belay::detail {

/// Replaces all that is not deterministic in a loop: the clock, randomness, waiting and other threads.
class Environment : Immovable {
public:
    virtual ~Environment() = default;

    virtual TimePoint now() const noexcept = 0;
    virtual void fill_random(Bytes bytes) = 0;
    virtual void run_until_ready(OperationState& operation) = 0;
    virtual void run_in_background(std::function<void()> job) = 0;
};

}  // namespace belay::detail
