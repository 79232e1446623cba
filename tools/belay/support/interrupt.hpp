// Turns Ctrl-C, SIGTERM and SIGHUP into cancellation, so that the peer can be told and files cleaned up.
#pragma once

#include <stop_token>

namespace belay::cli {

/// Stops when a signal arrives. Signals are caught from the first call on, and each only once, so a second
/// Ctrl-C ends the process on the spot.
std::stop_token interrupt_token();

/// Makes a closed pipe and `ulimit -f` errors like any other, where they would kill the process.
void survive_failed_writes();

/// For the last check before a step that cannot be undone: the token lags the signal by a thread's wake-up.
void throw_if_interrupted();

/// Dies of the signal that was caught, which is how a shell knows to stop its script as well.
[[noreturn]] void exit_by_interrupt();

}  // namespace belay::cli
