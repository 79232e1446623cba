#pragma once

#include <belay/detail/task_promise.hpp>
#include <belay/operation.hpp>

#include <exception>

namespace belay::detail {

/// Passes an exception that nobody will see to Options::on_unhandled_exception, from the loop.
BELAY_API void report_unhandled(Scheduler& scheduler, std::exception_ptr exception) noexcept;

/// The library's tasks throw only errors whose Effect is true of the whole task.
enum class Author : bool { user, library };

/// A task as an operation. It keeps itself alive for as long as the task's frame exists.
template <class T>
class Spawned final : public Outcome<T>, TaskRoot, Runnable {
public:
    static Operation<T> start(Scheduler& scheduler, Task<T> task, Author author = Author::user,
                              TaskRoot* parent = nullptr) {
        if (!task) return failed<T>(&scheduler, Error(Errc::invalid_argument, "the Task is empty"));
        const auto frame = Internals::state(task);
        Ref<Spawned> self(new Spawned(scheduler, std::move(task), author));
        Operation<T> operation = submitted(self);
        if (operation.ready()) return operation;  // The worker is being destroyed.
        frame.promise().root = self.get();
        frame.promise().is_root = true;
        if (parent != nullptr) parent->children.push_back(*self);
        self->frames_running = 1;
        scheduler.without_polling([frame] { frame.resume(); });
        return operation;
    }

    bool threw() const noexcept { return exception_ && !cancelled; }

private:
    Spawned(Scheduler& scheduler, Task<T> task, Author author)
        : Outcome<T>(&scheduler), task_(std::move(task)), author_(author) {
        this->retain();
    }
    ~Spawned() override {
        if (exception_ && (cancelled || !this->taken())) report_unhandled(*this->scheduler(), exception_);
    }

    Scheduler& worker() const noexcept override { return *this->scheduler(); }

    void on_return() noexcept override {
        try {
            this->succeed(Internals::state(task_).promise().take());
        } catch (...) {
            exception_ = std::current_exception();
            const Error error(exception_);
            this->fail(author_ == Author::user ? EffectScope::passed_on(error) : error);
        }
        destroy_frame();
    }

    void on_cancel(Errc why) noexcept override {
        mark_cancelled();
        this->fail(Error(why, Effect::unknown));
        run();
    }

    // Destroys a cancelled task as soon as none of its frames is running.
    void run() override {
        if (running()) return this->scheduler()->schedule(*this);
        destroy_frame();
    }

    void destroy_frame() noexcept {
        Runnable::unlink();
        TaskRoot::unlink();
        task_ = {};
        this->release();
    }

    Task<T> task_;
    std::exception_ptr exception_;
    Author author_;
};

/// These let a function take either an Operation or a Task.
template <class T>
Operation<T> started(TaskRoot& /*parent*/, Operation<T> operation) noexcept {
    return operation;
}
template <class T>
Operation<T> started(TaskRoot& parent, Task<T> task) {
    return Spawned<T>::start(parent.worker(), std::move(task), Author::user, &parent);
}
template <class T>
T value_type_of(const Operation<T>& work);
template <class T>
T value_type_of(const Task<T>& work);
template <class Work>
using ValueOf = decltype(detail::value_type_of(std::declval<Work>()));

/// A Task awaits this to get its root. It never suspends.
class OwnRoot : public std::suspend_always {
public:
    template <class Promise>
    bool await_suspend(std::coroutine_handle<Promise> coroutine) noexcept {
        root_ = coroutine.promise().root;
        return false;
    }
    TaskRoot& await_resume() const {
        if (root_ == nullptr)
            raise(Errc::invalid_argument,
                  "a Task that another kind of coroutine awaits has no worker; use Worker::spawn");
        return *root_;
    }

private:
    TaskRoot* root_ = nullptr;
};

}  // namespace belay::detail
