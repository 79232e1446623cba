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
/// except Buffer, Message, Promise and WorkerRef; debug builds check that.
class BELAY_API Worker {
public:
    Worker();
    explicit Worker(Options options);
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;
    /// Cancels its tasks, gives closes Options::linger to finish, and cancels what is left.
    /// Not to be called from the worker's own tasks or callbacks.
    ~Worker();

    /// "HOST:PORT" picks the best transport; "shm://", "tcp://", "verbs://", "ucx://" or "ofi://" in front
    /// insists on one, as the environment's BELAY_TRANSPORT does for addresses without. Port 0 takes a free
    /// port. Errors: invalid_argument, unsupported; refused if the address cannot be bound.
    Listener listen(std::string_view address, ListenOptions options = {});
    /// Cancelling: leaves nothing behind on either side.
    /// Errors: invalid_argument, refused, unauthorized, incompatible_peer, unsupported, timed_out.
    Operation<Connection> connect(std::string_view address);

    /// Memory from the pool: zeroed, with whatever it held, or with a copy of `contents`.
    /// Errors: out_of_memory; invalid_argument unless the alignment is a power of two.
    Buffer allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{64});
    Buffer allocate_for_overwrite(std::size_t size, std::align_val_t alignment = std::align_val_t{64});
    Buffer copy(std::span<const std::byte> contents);
    Buffer copy(std::string_view contents) { return copy(std::as_bytes(std::span(contents))); }

    /// Faults `memory` in and registers it with the devices that this worker has opened, on another thread.
    /// Cancelling: stops only the wait.
    /// Errors: out_of_memory, device_error.
    Operation<void> prepare(Buffer memory);
    /// Succeeds once no operation or lease of any worker, live or abandoned, covers the range.
    /// Cancelling: stops only the wait.
    Operation<void> settled(Buffer memory);

    /// Runs the loop until there is a result, and returns or throws it.
    /// Errors: invalid_argument from inside the loop, where `co_await` does this job.
    template <class T>
    T run(Task<T> task) {
        check_can_run();
        return run(spawn(std::move(task)));
    }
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
    template <class T>
    Promise<T> promise() {
        return detail::Internals::make<Promise<T>>(scheduler(), ref());
    }
    Operation<void> sleep(Duration duration);
    /// Stops accepting, closes every connection, and finishes every close and fence.
    /// Cancelling: stops only the wait.
    Operation<void> shutdown();
    WorkerRef ref();

    /// For a foreign event loop: poll() until it returns 0; if arm(), wait for fd() to be readable.
    /// poll() never blocks, and returns how much it found to do.
    std::size_t poll();
    bool arm();
    int fd() const noexcept;

    /// Takes time in proportion to the connections, operations and leases that it counts.
    Stats stats() const;

private:
    friend class TaskGroup;
    friend struct detail::Internals;

    detail::Scheduler& scheduler();
    void check_can_run();
    void run_until_ready(detail::OperationState* operation);

    detail::Ref<detail::Engine> state_;
};

}  // namespace belay
