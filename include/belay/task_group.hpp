#pragma once

#include <belay/operation.hpp>
#include <belay/task.hpp>

#include <cstddef>

namespace belay {

class Worker;

/// Tasks that end with their scope: the destructor cancels them.
class BELAY_API TaskGroup {
public:
    /// A group whose tasks run on `worker`, and which belongs to its thread.
    explicit TaskGroup(Worker& worker);
    TaskGroup(const TaskGroup&) = delete;
    TaskGroup& operator=(const TaskGroup&) = delete;
    /// Cancels the tasks, newest first. A waiting join() fails with `cancelled`.
    ~TaskGroup();

    /// Starts `task` now. Its failure does not cancel the others.
    /// Errors: invalid_argument for an empty task.
    void spawn(Task<> task);
    /// How many tasks are still running.
    std::size_t size() const noexcept;
    /// Waits for every task, then rethrows the first failure. Later failures, and one that is never joined,
    /// reach Options::on_unhandled_exception.
    /// Cancelling: stops only the wait.
    Operation<void> join();

private:
    class State;
    detail::Ref<State> state_;
};

}  // namespace belay
