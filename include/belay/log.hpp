// What the library can tell an operator. It is silent unless BELAY_LOG or set_log_sink() asks.
#pragma once

#include <belay/detail/export.hpp>

#include <functional>
#include <string_view>

namespace belay {

/// Each level includes those before it. Nothing is logged for an operation that goes well, at any level.
enum class LogLevel {
    off,      ///< Nothing.
    error,    ///< Memory was leaked on purpose, or nobody awaited an exception.
    warning,  ///< A handshake failed, a connection was lost, a fence was forced or a limit was reached.
    info,     ///< Listeners and connections came and went; with each, why it has its transport.
    debug,    ///< Modules were loaded, or could not be.
};

/// "off", "error", "warning", "info" or "debug": the values of BELAY_LOG.
BELAY_API std::string_view to_string(LogLevel level) noexcept;

/// Gets one line of printable ASCII, without a newline, which is valid only during the call.
///
/// It runs on the thread that logs, in the middle of the library's work, and one call at a time. So it should
/// be quick, and must not use or destroy a Worker, a Buffer or any other handle, nor wait for a thread that
/// does; WorkerRef::post is allowed. What it throws is ignored, and what it causes to be logged is dropped.
using LogSink = std::function<void(LogLevel level, std::string_view line)>;

/// Sends the whole process's log, up to `level`, to `sink`, whatever BELAY_LOG says. An empty sink goes back
/// to BELAY_LOG and standard error. Once this returns, no other thread is in the previous sink or will be.
/// Any thread may call it, and so may a sink.
BELAY_API void set_log_sink(LogSink sink, LogLevel level = LogLevel::info);

}  // namespace belay
