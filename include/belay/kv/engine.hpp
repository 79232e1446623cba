#pragma once

#include <belay/kv/pool.hpp>
#include <belay/kv/stats.hpp>
#include <belay/options.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace belay::kv {

/// Returns 128 random bits as text, to name a grant before it is made.
BELAY_API std::string new_id();
/// Returns the ticket of the grant `id` at the engine whose Engine::address() is `address`.
/// Errors: invalid_argument unless `id` is from new_id() and `address` has a host and a port.
BELAY_API std::string ticket(std::string_view address, std::string_view id);

/// An engine's settings.
struct EngineOptions {
    /// The "HOST" or "HOST:PORT" that tickets name, if peers cannot use the listener's own.
    std::string advertise{};
    /// Beyond this many grants and transfers whose outcome you have not seen, another is `queue_full`.
    std::size_t max_jobs = std::size_t{1} << 18;
    /// This many of peers' transfers may wait for their grant to be made. Further ones fail.
    std::size_t max_waiting = 4096;
    /// It remembers this many grants that have ended. A transfer that is later still waits out its timeout.
    std::size_t max_remembered = 65536;
};

/// Serves grants, and makes transfers. Any thread may call it, and only poll() and close() wait. It connects
/// on demand, keeps its connections, and makes new ones after a peer restarts.
class BELAY_API Engine {
public:
    /// Listens at `address`, with a worker on a thread of its own.
    /// Errors: those of Worker's constructor and of Worker::listen; invalid_argument.
    explicit Engine(std::string_view address, Options worker_options = {}, const EngineOptions& options = {});
    /// As above, but runs on `worker`, which may be a simulated one. Call this on the worker's thread, and do
    /// not block that in wait() or poll().
    Engine(Worker& worker, std::string_view address, const EngineOptions& options = {});
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    /// Calls close().
    ~Engine();

    /// Where peers reach it, with the real port.
    const std::string& address() const noexcept;

    /// Makes a pool of `tensors`, each of which counts the same blocks on its axis `block_axis`. It begins to
    /// fault their memory in, and to register it with devices.
    /// Errors: invalid_argument if a tensor does not fit its memory, or overlaps itself; closed.
    Pool register_tensors(std::vector<Tensor> tensors, int block_axis = 0);

    /// Gives up one claim on the ticket's grant without moving anything, even if that has yet to be made.
    /// Nothing tells whether it arrived. If it does not, the grant lasts out its lifetime.
    /// Errors: invalid_argument; closed.
    void decline(std::string_view ticket);

    /// Returns the jobs that have got their outcome, each once, waiting up to `timeout` for the first. Of
    /// those whose outcome you have seen in another way, it keeps only the latest 16,384 or more.
    std::vector<Job> poll(Duration timeout = Duration::zero());

    /// Returns the current figures.
    Stats stats() const;

    /// Revokes every grant, cancels every transfer, and stops listening. With a thread of its own, it returns
    /// once they have their outcomes, or within a few times Options::linger if a peer has stalled. A job
    /// whose memory cannot be fenced by then never gets one, and that memory is leaked.
    void close();

private:
    std::shared_ptr<detail::kv::Shared> state_;
};

}  // namespace belay::kv
