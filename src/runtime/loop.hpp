#pragma once

#include <belay/detail/anchor.hpp>
#include <belay/detail/spawned.hpp>
#include <belay/options.hpp>
#include <belay/promise.hpp>

#include "base/fork.hpp"
#include "base/rare.hpp"
#include "runtime/environment.hpp"
#include "runtime/mailbox.hpp"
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

/// A source of work that can be checked without a system call: a ring, or a completion queue.
/// The loop polls it while it is in use, and otherwise parks it until its descriptor has it woken.
class BELAY_API Poller : public ListNode<Poller> {
public:
    /// Returns how much it did.
    virtual std::size_t poll() = 0;
    /// Arranges for its descriptor to signal the next work. False if there is some already.
    virtual bool arm() = 0;

protected:
    ~Poller() = default;

private:
    friend class Loop;
    bool recently_used_ = false;
};

/// A worker's event loop.
///
/// The user's code runs only from the ready queue, timers and letters, never under a transport or the
/// connection layer. Those two therefore need no defence against being re-entered.
class BELAY_API Loop : public Scheduler {
public:
    explicit Loop(Options options);

    const Options& options() const noexcept { return options_; }
    Reactor& reactor() noexcept { return reactor_; }
    WorkerRef ref() const { return Internals::make<WorkerRef>(mailbox_); }
    /// True in a forked child, where the parent's objects must do nothing.
    bool inherited() const noexcept { return fork_guard_.inherited(); }

    // The world outside, which is the real one unless an Environment stands in.

    /// Call before anything else.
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
    void start_after(Timer& timer, Duration delay) { start(timer, deadline_after(delay)); }
    void wake(Poller& poller) noexcept {
        poller.recently_used_ = true;
        if (poller.linked()) return;
        pollers_.push_back(poller);
        if (armed_) rouse();
    }
    /// Runs `job` at the end of this turn, so that it can send what the whole turn produced.
    void before_sleep(Job& job) noexcept {
        if (!job.linked()) flushes_.push_back(job);
        if (armed_) rouse();
    }
    /// Changes with every turn, and on leaving the loop. Sends under one number are a burst.
    std::uint64_t turns() const noexcept { return turns_; }
    /// Data is moving over sockets, so every turn should ask about descriptors for a while.
    void expect_descriptors() noexcept { descriptors_recently_used_ = true; }

    /// Drops a Buffer where it is safe to run its owner's destructor: in the next release_owners().
    void discard(auto buffer) {
        Ref<Anchor>& memory = Internals::state(buffer);
        if (memory && memory->has_owner()) discard_later(std::move(memory));
    }
    void release_owners() noexcept {
        if (!discarded_.empty()) release_discarded();
    }

    Operation<void> sleep(Duration duration);
    template <class T>
    Operation<T> spawn(Task<T> task) {
        return Spawned<T>::start(*this, std::move(task));
    }
    template <class T>
    Promise<T> promise() {
        return Internals::make<Promise<T>>(*this, ref());
    }

    // Driving it.

    std::size_t poll();
    bool arm();
    void run_until_ready(OperationState& operation);
    /// When poll() has something to do, leaving aside descriptors and pollers; `never` while it cannot be
    /// called.
    TimePoint next_work() const noexcept;
    /// Throws if the loop cannot be driven from here.
    void check_can_run();
    /// In debug builds, throws on any thread but the first to get here.
    void check_thread() {
#ifndef NDEBUG
        check_owner_thread();
#endif
    }

    // Operations.

    void enlist(OperationState& operation) noexcept;
    std::size_t count_operations_on_connections() noexcept;
    BELAY_RARE void report(const std::exception_ptr& exception) noexcept;
    std::uint64_t unhandled_exceptions() const noexcept { return unhandled_exceptions_; }

    // The worker's destruction, in this order.

    /// Cancels tasks, timers and promises, and leaves connections to finish.
    void cancel_local_operations() noexcept;
    /// Cancels everything, runs the last callbacks, and gives the descriptors back.
    void close() noexcept;

protected:
    ~Loop() override;

private:
    class Entered;

    void rouse() noexcept override;
    std::size_t turn();
    std::size_t run_all(List<Runnable>& queue) noexcept;
    std::size_t keep_time();
    void park_idle_pollers();
    bool has_queued_work() const noexcept;
    bool prepare_to_sleep();
    void idle(Duration idle_for);
    void open(Mailbox::Letters letters) noexcept;
    [[gnu::noinline]] void discard_later(Ref<Anchor> memory);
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
    List<Runnable> flushes_;
    List<OperationState> pending_;
    std::vector<Ref<Anchor>> discarded_;

    TimePoint now_;
    TimePoint next_descriptor_check_;
    TimePoint next_parking_;
    std::uint64_t turns_ = 0;
    bool descriptors_due_ = true;
    bool descriptors_recently_used_ = false;
    bool descriptors_in_use_ = false;
    bool watched_ = false;  // from arm() to the next poll()
    bool running_ = false;
    bool closing_ = false;
    std::thread::id owner_;
    std::uint64_t unhandled_exceptions_ = 0;
};

}  // namespace belay::detail
