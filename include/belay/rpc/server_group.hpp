#pragma once

#include <belay/options.hpp>
#include <belay/rpc/server.hpp>

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace belay::rpc {

/// A group's settings.
struct ServerGroupOptions {
    /// Zero means one for each core that the process may run on.
    std::size_t threads = 0;
    /// How long calls under way have to finish, once the group stops.
    Duration grace = std::chrono::seconds(5);
    /// Each thread's Worker has these.
    Options worker{};
    /// Each thread's Server has these, so the limits are for one thread.
    ServerOptions server{};
    /// Each thread's Listener has a copy of this.
    Screen screen{};
};

/// The sums over a group's threads.
struct ServerGroupStats {
    Stats workers;        ///< Of Worker::stats.
    ServerStats servers;  ///< Of Server::stats.
};

/// Threads that each have a Worker and a Server, and share one port. The system spreads new connections over
/// them, and a connection stays with its thread.
class BELAY_API ServerGroup {
public:
    /// Adds the methods. It runs once on each thread, and never on two at once.
    using Setup = std::function<void(Worker&, Server&)>;

    /// Returns once every thread is listening.
    /// Errors: those of Worker::listen; whatever `setup` throws; invalid_argument with Options::simulation.
    ServerGroup(std::string_view address, const Setup& setup, const ServerGroupOptions& options = {});
    ServerGroup(const ServerGroup&) = delete;
    ServerGroup& operator=(const ServerGroup&) = delete;
    /// Calls stop().
    ~ServerGroup();

    /// The address for Worker::connect, with the real port.
    const std::string& address() const noexcept;
    /// How many threads it started.
    std::size_t size() const noexcept;

    /// Asks each thread for its figures, and waits. A thread that has stopped gives its last.
    /// Errors: invalid_argument on one of the group's threads, which would wait for itself.
    ServerGroupStats stats() const;
    /// As stats(), without blocking, for `worker`. That may be one of the group's own, as in a handler.
    /// Cancelling: stops only the wait.
    Operation<ServerGroupStats> stats(Worker& worker) const;

    /// Shuts every server down, and waits for the threads. Returns false if the grace ran out on one of them,
    /// whose calls were then cancelled. A handler must not call it.
    bool stop() noexcept;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace belay::rpc
