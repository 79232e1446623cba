#pragma once

#include "runtime/loop.hpp"

#include <functional>

namespace belay::detail {

/// Runs `body` on a new thread that gets no signals, and that nobody waits for. Throws out_of_memory.
BELAY_API void start_thread(std::function<void()> body);

/// Runs `job` on one of a few threads that exist only while there are jobs, and that nobody waits for.
void run_in_background(std::function<void()> job);
/// As that, unless the loop is in a simulation.
void run_in_background(Loop& loop, std::function<void()> job);

/// Offloads a blocking call. Cancelling stops only the wait, so `function` must own all that it uses.
template <class T, class Function>
Operation<T> offload(Loop& loop, Function function) {
    Promise<T> promise = loop.promise<T>();
    Operation<T> operation = promise.operation();
    run_in_background(loop, [promise, function = std::move(function)]() mutable {
        try {
            // What the function owns is released before the result shows.
            if constexpr (std::is_void_v<T>) {
                Function(std::move(function))();
                promise.set();
            } else {
                T value = Function(std::move(function))();
                promise.set(std::move(value));
            }
        } catch (...) {
            promise.fail(Error(std::current_exception()));
        }
    });
    return operation;
}

}  // namespace belay::detail
