#pragma once

#include <belay/listener.hpp>
#include <belay/rpc/handler.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace belay {
class Worker;
}  // namespace belay

namespace belay::rpc {

/// A call counts against these from its arrival until its caller has the reply. One that would exceed a limit
/// fails with `queue_full`, or with `too_large` if it would do so alone, and its handler does not run.
struct ServerOptions {
    std::size_t max_calls = 65536;                ///< All connections share this.
    std::size_t max_calls_per_connection = 4096;  ///< Each connection has this.
    /// Requests and replies count. A reply is never refused: one that goes over holds back later calls.
    std::size_t max_bytes = std::size_t{4} << 30;
    /// As max_bytes, for each connection.
    std::size_t max_bytes_per_connection = std::size_t{1} << 30;
    /// A reply up to this size is copied into a message. The caller reads a larger one from where it is.
    std::size_t inline_limit = std::size_t{32} << 10;
    /// A caller that has kept its calls waiting this long, with no progress, is stalled. Its calls are ended
    /// when another caller needs their share of max_calls or max_bytes, and only then.
    Duration stall_time = std::chrono::seconds(5);
};

/// A server's load, and running totals of its calls by how they ended.
struct ServerStats {
    std::size_t connections = 0, calls = 0, bytes = 0;  ///< At this moment.
    std::uint64_t answered = 0;                         ///< The handler returned bytes.
    std::uint64_t failed = 0;     ///< The handler threw or returned an Error, or the data did not move.
    std::uint64_t refused = 0;    ///< For an unknown method, a limit or a shutdown.
    std::uint64_t cancelled = 0;  ///< By the caller, its timeout or the end of the connection.

    /// Adds each of the other's to ours, for a sum over servers.
    ServerStats& operator+=(const ServerStats& other) noexcept {
        connections += other.connections;
        calls += other.calls;
        bytes += other.bytes;
        answered += other.answered;
        failed += other.failed;
        refused += other.refused;
        cancelled += other.cancelled;
        return *this;
    }
};

/// Answers calls, on one worker. ServerGroup runs one on each core.
class BELAY_API Server {
public:
    /// A server with no methods and no connections yet, which belongs to the thread of `worker`.
    /// Errors: invalid_argument for a limit of zero.
    explicit Server(Worker& worker, ServerOptions options = {});
    Server(const Server&) = delete;
    Server& operator=(const Server&) = delete;
    /// Cancels the handlers that are running, whose calls fail with `closed`, and lets go of the connections.
    ~Server() = default;

    /// Has `handler` answer the calls to `method`, from now on.
    /// Errors: invalid_argument for an empty handler, a name that is taken, or one not of 1 to 255 bytes.
    void add(std::string method, Handler handler);

    /// Serves every connection that `listener` accepts, for as long as the worker runs.
    /// Errors: invalid_argument for an empty handle or another worker's; closed after shutdown().
    void serve(Listener listener);
    /// Serves just `connection`, with the errors of serve(Listener).
    void serve(Connection connection);

    /// Stops accepting, refuses new calls, waits for those under way, and gives the connections
    /// Options::linger to close. A handler may start it, but would wait for itself if it awaited it.
    /// Cancelling: stops only the wait. To put a limit on it, give it a timeout and then destroy the Server.
    Operation<void> shutdown();

    /// Returns the current figures.
    ServerStats stats() const noexcept;

private:
    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::rpc
