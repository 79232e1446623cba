#pragma once

#include <belay/buffer.hpp>
#include <belay/connection.hpp>
#include <belay/detail/spawned.hpp>
#include <belay/listener.hpp>
#include <belay/operation.hpp>
#include <belay/options.hpp>
#include <belay/promise.hpp>
#include <belay/stats.hpp>
#include <belay/task.hpp>
#include <belay/worker_ref.hpp>

#include <cstddef>
#include <new>
#include <span>
#include <string_view>

namespace belay {

namespace detail {
class Engine;
}  // namespace detail

/// An event loop that owns connections, timers and a buffer pool. It and its handles belong to one thread,
/// except Buffer, Foreign, Message, Promise and WorkerRef; debug builds check that.
class BELAY_API Worker {
public:
    /// Uses the default Options.
    Worker();
    /// Starts no thread and opens no device: transports are loaded on first use.
    /// Errors: invalid_argument for a setting that is out of range; out_of_memory without descriptors.
    explicit Worker(Options options);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    /// Cancels its tasks, gives closes Options::linger to finish, and cancels what is left.
    /// It must not be called from the worker's own tasks or callbacks.
    ~Worker();

    /// Takes in connections at `address`, from now on. Port 0 takes a free port.
    /// "HOST:PORT" picks the best transport; "shm://", "tcp://", "verbs://", "ucx://" or "ofi://" in front
    /// insists on one, as the environment's BELAY_TRANSPORT does for addresses without.
    /// It blocks to look up a host name, and to load and start a transport that the address names.
    /// Errors: invalid_argument, unsupported; refused if the address cannot be bound.
    Listener listen(std::string_view address, ListenOptions options = {});
    /// Connects to the listener at `address`, written as for listen(). The peer's worker must be running.
    /// Cancelling: leaves nothing behind on either side.
    /// Errors: invalid_argument, refused, unauthorized, incompatible_peer, unsupported, timed_out.
    Operation<Connection> connect(std::string_view address);
    /// As connect(), with up to 1024 bytes for the listener's Screen and ConnectionInfo::greeting.
    /// Errors: also too_large; unsupported if there are any, and the listener is of version 0.1.
    Operation<Connection> connect_with(std::string_view address, std::string_view greeting);

    /// Returns zeroed memory from the pool. It goes back once no handle, operation or lease has it.
    /// Errors: out_of_memory; invalid_argument unless the alignment is a power of two.
    Buffer allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{64});
    /// As allocate(), with whatever the memory held before: fill it before a peer may read it.
    Buffer allocate_for_overwrite(std::size_t size, std::align_val_t alignment = std::align_val_t{64});
    /// As allocate(), with a copy of `contents`.
    Buffer copy(std::span<const std::byte> contents);
    /// As allocate(), with a copy of the text.
    Buffer copy(std::string_view contents) { return copy(std::as_bytes(std::span(contents))); }

    /// Faults `memory` in and registers it with this worker's devices, on another thread. If the worker has
    /// used no device yet, it opens those that a connection might use.
    /// Cancelling: stops only the wait.
    /// Errors: out_of_memory, device_error.
    Operation<void> prepare(Buffer memory);
    /// Succeeds once no operation or lease of any worker, live or abandoned, covers the range.
    /// Cancelling: stops only the wait.
    Operation<void> settled(Buffer memory);
    /// Succeeds once the range is not Buffer::busy(). Unlike settled(), it ignores live leases and
    /// operations. Cancelling: stops only the wait.
    Operation<void> not_busy(Buffer memory);

    /// Spawns `task`, runs the loop until it has ended, and returns its value or throws its exception.
    /// Errors: invalid_argument from inside the loop, where `co_await` does this job.
    template <class T>
    T run(Task<T> task) {
        check_can_run();
        return run(spawn(std::move(task)));
    }
    /// Runs the loop until `operation` is ready, and returns its value or throws its failure.
    /// Errors: also invalid_argument for one that is pending on another worker.
    template <class T>
    T run(Operation<T> operation) {
        run_until_ready(detail::Internals::state(operation).get());
        return std::move(operation).take().value();
    }

    /// Runs `task` up to its first suspension now, and the rest from the loop.
    /// Cancelling: destroys the coroutine, at its next suspension if it is running.
    template <class T>
    Operation<T> spawn(Task<T> task) {
        return detail::Spawned<T>::start(scheduler(), std::move(task));
    }
    /// Makes a result for this worker that any thread may supply.
    template <class T>
    Promise<T> promise() {
        return detail::Internals::make<Promise<T>>(scheduler(), ref());
    }
    /// Succeeds once `duration` has passed.
    /// Cancelling: stops the timer.
    Operation<void> sleep(Duration duration);
    /// Stops accepting, closes every connection, and finishes every close and fence.
    /// Cancelling: stops only the wait.
    Operation<void> shutdown();
    /// A handle by which other threads reach this worker.
    WorkerRef ref();

    // For a foreign event loop: poll() until it returns 0; if arm(), wait for fd() to be readable.

    /// Runs one turn of the loop, without blocking, and returns how much it found to do.
    /// Errors: invalid_argument from inside the loop.
    std::size_t poll();
    /// Has fd() signal whatever needs the worker next. False if there is work already: poll() again.
    /// Errors: invalid_argument from inside the loop.
    bool arm();
    /// This descriptor never changes. Wait on it, but neither read nor close it.
    int fd() const noexcept;

    /// Returns the current figures, in time proportional to the connections, operations and leases.
    Stats stats() const;

private:
    template <class>
    friend class Foreign;
    friend class TaskGroup;
    friend struct detail::Internals;

    detail::Scheduler& scheduler();
    void keep_until_posted(detail::PostedCall& release);
    void check_can_run();
    void run_until_ready(detail::OperationState* operation);

    detail::Ref<detail::Engine> state_;
};

}  // namespace belay
