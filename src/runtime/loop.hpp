#pragma once

#include <belay/detail/buffer_state.hpp>
#include <belay/detail/bulk_release.hpp>
#include <belay/options.hpp>
#include <belay/promise.hpp>
#include <belay/task.hpp>

#include "base/fork.hpp"
#include "base/rare.hpp"
#include "base/read_ahead.hpp"
#include "runtime/answer_pause.hpp"
#include "runtime/environment.hpp"
#include "runtime/mailbox.hpp"
#include "runtime/poller.hpp"
#include "runtime/reactor.hpp"
#include "runtime/timer.hpp"

#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace belay::detail {

/// A Runnable made from a lambda.
class BELAY_API Job final : public Runnable {
public:
    explicit Job(std::function<void()> function) noexcept : function_(std::move(function)) {}
    void run() override { function_(); }

private:
    std::function<void()> function_;
};

/// A worker's event loop.
///
/// The user's code runs only from the ready queue, timers, posted calls and release_owners(), never under a
/// transport. Code that calls none of those therefore needs no defence against being re-entered.
class BELAY_API Loop : public Scheduler {
public:
    explicit Loop(Options options);

    const Options& options() const noexcept { return options_; }
    Reactor& reactor() noexcept { return reactor_; }
    WorkerRef ref() const { return Internals::make<WorkerRef>(mailbox_); }
    /// True in a forked child, where the parent's objects must do nothing.
    bool inherited() const noexcept { return fork_guard_.inherited(); }

    // Time and randomness are the system's, unless an Environment replaces them.

    /// Must be called before the loop is used.
    void set_environment(std::unique_ptr<Environment> environment) noexcept {
        environment_ = std::move(environment);
    }
    Environment* environment() const noexcept { return environment_.get(); }
    TimePoint now() const noexcept { return environment_ ? environment_->now() : Clock::now(); }
    TimePoint deadline_after(Duration delay) const noexcept {
        return delay == Duration::max() ? never : after(now(), delay);
    }
    void fill_random(Bytes bytes);

    // Sources of work.

    void start(Timer& timer, TimePoint deadline);
    void start_after(Timer& timer, Duration delay) {
        // This also holds if the stretch has run late, as when the thread was preempted.
        if (delay < stretch_length_) stretch_ = 0;
        start(timer, deadline_after(delay));
    }
    void wake(Poller& poller) noexcept {
        poller.recently_used_ = true;
        if (poller.linked()) return;
        poller.cursor_ = &next_poller_;
        pollers_.push_back(poller);
        if (armed_) signal_fd();
    }
    /// Runs `job` at the end of this turn, so that it can send what the whole turn produced.
    void before_sleep(Job& job) noexcept {
        if (!job.linked()) flushes_.push_back(job);
        if (armed_) signal_fd();
    }
    /// This count changes with every turn and on leaving the loop, so links use it to recognise a burst.
    std::uint64_t turns() const noexcept { return turns_; }
    /// It stays the same until something is awaited or copied, or the turn ends.
    using Moment = std::pair<std::uint64_t, std::int64_t>;
    Moment moment() const noexcept { return {turns_, budget_}; }
    /// Whether jobs from before_sleep() will be run again, after this turn, before the loop returns.
    bool keeps_turning() const noexcept { return keeps_turning_; }
    bool has_ready_work() const noexcept { return !ready_.empty(); }
    /// Has every turn check descriptors for a while. Call it when data moves over a socket.
    void expect_descriptors() noexcept { descriptors_recently_used_ = true; }
    /// Has the next turn check them.
    void check_descriptors_soon() noexcept { descriptors_due_ = true; }
    /// Call it after a lone send into shared memory.
    void expect_answer() noexcept { answer_pause_.request(); }
    /// Whether a coroutine is polling for an answer, and such answers have not been piling up.
    bool awaits_lone_answer() const noexcept { return runs_alone_ && answer_pause_.is_worth_taking(); }
    /// The turn since which the loop has not slept, nor returned to a caller that may. That of a busy one
    /// spins too.
    std::uint64_t spinning_since() const noexcept { return spinning_since_; }
    /// Whether a socket is being read in every turn. Each would cost a system call, so only one may be.
    bool polls_a_socket = false;

    /// Copying costs the caller a share of its turn, so that a coroutine which never waits lets others run.
    void spend_on_copy(std::size_t size) noexcept {
        constexpr std::size_t bytes_per_await = 16 * kibibyte;
        spend(static_cast<std::int64_t>(size / bytes_per_await));
    }

    /// Drops a Buffer where it is safe to run its owner's destructor: in the next release_owners().
    void discard(auto buffer) { discard(std::move(Internals::state(buffer))); }
    void discard(Ref<BufferState> memory) {
        if (memory && memory->has_owner()) discard_later(std::move(memory));
    }
    /// Takes a Buffer that its caller was about to drop, if that saves an atomic operation. A run of Buffers
    /// of one allocation then costs just one, at the end of the turn.
    void discard_in_bulk(auto& buffer) noexcept {
        Ref<BufferState>& memory = Internals::state(buffer);
        if (submitted_.is_of(*memory) || (running_ && submitted_.empty() && !memory->has_owner()))
            submitted_.add(*memory.leak());
    }
    void release_owners() noexcept {
        if (!discarded_.empty()) release_discarded();
    }

    /// Runs `release` when the worker is destroyed, unless it has been posted by then.
    void keep_until_posted(PostedCall& release);

    Operation<void> sleep(Duration duration);
    template <class T>
    Operation<T> spawn(Task<T> task) {
        return Spawned<T>::start(*this, std::move(task), Author::library);
    }
    template <class T>
    Promise<T> promise() {
        return Internals::make<Promise<T>>(*this, ref());
    }

    // Running the loop.

    std::size_t poll();
    bool arm();
    void run_until_ready(OperationState& operation);
    /// Returns when poll() next has work, not counting descriptors and pollers, or `never` while poll()
    /// cannot be called.
    TimePoint next_work() const noexcept;
    /// Throws if the loop cannot be driven from here.
    void check_can_run();
    /// Throws in a forked child.
    void check_process() const {
        if (inherited())
            raise(Errc::invalid_argument, "this worker belongs to the parent process; make another");
    }
    /// In debug builds, throws on any thread but the first that called it.
    void check_thread() {
#ifndef NDEBUG
        check_owner_thread();
#endif
    }

    // Operations.

    void add_pending(OperationState& operation) noexcept;
    std::size_t count_operations_on_connections() noexcept;
    BELAY_RARE void report(const std::exception_ptr& exception) noexcept;
    std::uint64_t unhandled_exceptions() const noexcept { return unhandled_exceptions_; }

    // The worker's destructor calls these two, in this order.

    /// Cancels tasks, timers and promises, and leaves connections to finish.
    void cancel_local_operations() noexcept;
    /// Cancels everything, runs the last callbacks, and gives the descriptors back.
    void close() noexcept;

protected:
    ~Loop() override;

private:
    friend class Scheduler;
    class Running;

    void signal_fd() noexcept override;
    std::size_t turn();
    std::size_t poll_all();
    [[gnu::noinline]] void flush() noexcept;
    bool take_quick_turns(const OperationState& operation);
    void turn_until_ready(const OperationState& operation);
    std::size_t run_ready() noexcept;
    void run(Runnable& runnable) noexcept;
    [[gnu::noinline]] std::size_t run_all(List<Runnable>& queue) noexcept;
    [[gnu::noinline]] std::size_t run_timers();
    void park_idle_pollers();
    bool has_queued_work() const noexcept;
    bool prepare_to_sleep();
    [[gnu::noinline]] void idle(Duration idle_for);
    [[gnu::noinline]] std::size_t run_posted() noexcept;
    void for_each_poller(auto visit);
    [[gnu::noinline]] void discard_later(Ref<BufferState> memory);
    void end_bulk() noexcept {
        submitted_.finish();
        dropped_messages_->finish();
    }
    BELAY_RARE void release_discarded() noexcept;
    void check_owner_thread();

    std::unique_ptr<Environment> environment_;
    Options options_;
    ForkGuard fork_guard_;
    Reactor reactor_;
    TimerQueue timers_;
    std::shared_ptr<Mailbox> mailbox_;
    Watch mailbox_watch_;
    List<Poller> pollers_;
    ListNode<Poller>* next_poller_ = nullptr;  // Poller::unlink() moves it on, so it never dangles.
    List<Runnable> unposted_releases_;
    List<Runnable> flushes_;
    List<OperationState> pending_;
    std::vector<Ref<BufferState>> discarded_;
    BulkRelease submitted_;
    BulkRelease* dropped_messages_ = nullptr;  // It is the running thread's, which is slow to look up.

    TimePoint now_;
    TimePoint next_descriptor_check_;
    TimePoint next_parking_;
    TimePoint stretch_end_;
    Duration stretch_length_{};
    std::int64_t stretch_ = 0;  // At most this many more turns go without a reading of the clock.
    std::uint64_t turns_ = 0;
    std::uint64_t spinning_since_ = 0;
    AnswerPause answer_pause_;
    ReadAhead<sizeof(Outcome<void>) + sizeof(Timer)> making_sleeps_, cancelling_sleeps_;
    bool descriptors_due_ = true;
    bool descriptors_recently_used_ = false;
    bool descriptors_in_use_ = false;
    bool watched_ = false;  // A foreign loop may be waiting: true from arm() to the next poll().
    bool running_ = false;
    bool keeps_turning_ = false;
    bool closing_ = false;
    std::thread::id owner_;
    std::uint64_t unhandled_exceptions_ = 0;
};

}  // namespace belay::detail
