#pragma once

#include <belay/belay.hpp>

#include <atomic>
#include <functional>
#include <thread>

namespace belay::cli {

/// Runs a function on a thread of its own, so that the worker goes on answering its peer, its timers and
/// Ctrl-C meanwhile.
class BlockingCall {
public:
    BlockingCall(Worker& worker, std::function<void()> function);
    BlockingCall(const BlockingCall&) = delete;
    BlockingCall& operator=(const BlockingCall&) = delete;
    /// Cancels the function and waits for it. Its system calls fail with EINTR, where they can.
    ~BlockingCall();

    /// Succeeds once the function has returned, or throws what it threw.
    Operation<void> outcome() { return outcome_.operation(); }

private:
    Promise<void> outcome_;
    std::atomic<bool> returned_ = false;
    std::jthread thread_;
};

/// For the function of a BlockingCall, before each system call that may wait.
void throw_if_call_was_cancelled();

}  // namespace belay::cli
