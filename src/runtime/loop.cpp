#include "runtime/loop.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/random.hpp"

#include <sched.h>

namespace belay::detail {

namespace {

using namespace std::chrono_literals;

// This many awaits may finish without suspending in one turn.
constexpr std::int64_t turn_budget = 256;
// This many may after the worker's destruction. A coroutine that retries for longer is left suspended.
constexpr std::int64_t final_budget = 1 << 16;
// A system call in every turn would show in the latency of rings and completion queues.
constexpr Duration descriptor_interval = 50us;
// Reading the clock costs as much as a short turn. So a stretch of up to 32 turns goes without, less 2 for
// each thing done. There is no stretch if, at the pace of the last one or of the last with work, it could
// pass a deadline or last too long.
constexpr std::int64_t turns_per_clock_read = 32;
constexpr std::int64_t turns_per_work = 2;
constexpr Duration longest_stretch = 500ms;
// A coroutine that is alone polls this often before it suspends.
constexpr int most_quick_turns = 32;
// A poller that was idle for this long is armed and unlinked, so that it does not slow every turn.
constexpr Duration parking_interval = 1ms;
constexpr std::size_t pollers_never_parked_when_busy = 8;
// Spinning for longer than a round trip may be keeping the peer off this very core.
constexpr Duration yield_after = 10us;

// Larger messages soon fill a block, which its sender should get back while it is in the cache.
constexpr std::size_t largest_released_in_bulk = kibibyte;

thread_local constinit const Mailbox* running_mailbox = nullptr;

}  // namespace

bool inside_loop(const Mailbox& mailbox) noexcept { return running_mailbox == &mailbox; }

thread_local constinit BulkRelease dropped_messages;

void release_other_message(BufferState& memory, std::size_t size) noexcept {
    if (!memory.is_landing_block() || size > largest_released_in_bulk || running_mailbox == nullptr)
        return memory.release();
    dropped_messages.finish();
    dropped_messages.add(memory);
}

class Loop::Running : Immovable {
public:
    explicit Running(Loop& loop) noexcept
        : loop_(&loop), outer_(std::exchange(running_mailbox, loop.mailbox_.get())) {
        loop.running_ = true;
        loop.dropped_messages_ = &dropped_messages;
        loop.descriptors_due_ = true;
        if (loop.options_.polling != Polling::busy) loop.spinning_since_ = loop.turns_ + 1;
    }
    ~Running() {
        loop_->end_bulk();
        loop_->stretch_ = 0;
        loop_->running_ = loop_->keeps_turning_ = false;
        ++loop_->turns_;
        running_mailbox = outer_;
    }

private:
    Ref<Loop> loop_;
    const Mailbox* outer_;
};

Loop::Loop(Options options)
    : options_(std::move(options)),
      mailbox_(std::make_shared<Mailbox>()),
      mailbox_watch_([this](std::uint32_t) { mailbox_->clear_signal(); }) {
    budget_ = turn_budget;
    mailbox_watch_.start(reactor_, mailbox_->fd(), EPOLLIN);
}

Loop::~Loop() = default;

void Loop::fill_random(Bytes bytes) {
    environment_ ? environment_->fill_random(bytes) : detail::fill_random(bytes);
}

void Loop::start(Timer& timer, TimePoint deadline) {
    timers_.start(timer, deadline);
    if (deadline < stretch_end_) stretch_ = 0;
    if (armed_) reactor_.wake_by(deadline);
}

void Loop::discard_later(Ref<BufferState> memory) {
    discarded_.push_back(std::move(memory));
    if (armed_) signal_fd();
}

void Loop::release_discarded() noexcept {
    while (!discarded_.empty()) {
        const Ref<BufferState> last = std::move(discarded_.back());
        discarded_.pop_back();
    }
}

void Loop::keep_until_posted(PostedCall& release) {
    mailbox_->is_open() ? unposted_releases_.push_back(release) : release.run();
}

Operation<void> Loop::sleep(Duration duration) {
    struct Sleep final : Outcome<void> {
        using Outcome::Outcome;
        void on_cancel(Errc why) noexcept override {
            static_cast<Loop*>(scheduler())->cancelling_sleeps_.fetch_beyond(this);
            fail(Error(why));
        }
        Timer timer{[this] { succeed(); }};
    };
    auto state = make_ref<Sleep>(this);
    making_sleeps_.fetch_beyond(state.get());
    start_after(state->timer, duration);
    return submitted(std::move(state));
}

[[gnu::flatten]] std::size_t Loop::poll() {
    check_can_run();
    const Running running(*this);
    armed_ = watched_ = false;
    std::size_t work = turn();
    work += run_timers();
    return work + (ready_.empty() && flushes_.empty() ? 0 : 1);
}

bool Loop::arm() {
    check_can_run();
    armed_ = watched_ = prepare_to_sleep();
    return armed_;
}

void Loop::run_until_ready(OperationState& operation) {
    check_can_run();
    if (environment_) return environment_->run_until_ready(operation);
    const Running running(*this);
    armed_ = false;
    if (!spend()) {
        turn();
        run_timers();
    }
    keeps_turning_ = true;
    turn_until_ready(operation);
    keeps_turning_ = false;
    check_process();
    // The caller may not poll again for a long time. One flush may give a link frames for a second.
    release_owners();
    if (run_all(flushes_) != 0) run_all(flushes_);
    // A foreign loop that is waiting has to arm again, and any earlier signal to it has been consumed.
    if (watched_) signal_fd();
}

[[gnu::flatten]] void Loop::turn_until_ready(const OperationState& operation) {
    TimePoint idle_since = never;
    Duration working_pace{};
    for (stretch_ = 0; !operation.ready();) {
        std::int64_t work = 0;
        do {
            work += static_cast<std::int64_t>(turn());
            work += turn_budget - budget_;
        } while (--stretch_ > turns_per_work * work && !descriptors_due_ && !operation.ready());
        check_process();
        const TimePoint last_read = now_;
        const bool busy = run_timers() != 0 || work != 0;
        const Duration pace = (now_ - last_read) / std::max<std::int64_t>(work, 1);
        if (work != 0) working_pace = pace;
        stretch_length_ = turns_per_clock_read * std::min(std::max(pace, working_pace), longest_stretch);
        stretch_end_ = now_ + stretch_length_;
        const bool may_stretch = stretch_end_ < std::min(timers_.earliest(), now_ + longest_stretch);
        stretch_ = may_stretch && options_.polling != Polling::blocking ? turns_per_clock_read : 0;
        idle_since = busy ? now_ : std::min(idle_since, now_);
        if (!busy && !operation.ready()) idle(now_ - idle_since);
    }
}

void Loop::for_each_poller(auto visit) {
    for (ListNode<Poller>* node = pollers_.sentinel()->next(); node != pollers_.sentinel();
         node = next_poller_) {
        next_poller_ = node->next();
        visit(static_cast<Poller&>(*node));
    }
}

std::size_t Loop::turn() {
    std::size_t work = 0;
    budget_ = turn_budget;
    ++turns_;
    answer_pause_.cancel();
    if (descriptors_due_) [[unlikely]] {
        work += reactor_.dispatch(false);
        next_descriptor_check_ = now_ + descriptor_interval;
        descriptors_due_ = pollers_.empty() || descriptors_in_use_ || descriptors_recently_used_;
    }
    if (mailbox_->needs_take()) [[unlikely]]
        work += run_posted();
    if (inherited()) return 0;  // The user's code may have forked.
    work += poll_all();
    // A waiter that wakes another, as RPC's reader of replies does, should not cost a second turn.
    if (!ready_.empty()) {
        work += run_ready();
        if (!ready_.empty() && has_budget()) [[unlikely]]
            work += run_all(ready_);
    }
    end_bulk();
    if (!flushes_.empty()) run_all(flushes_);
    release_owners();
    return work;
}

std::size_t Loop::poll_all() {
    std::size_t work = 0;
    for_each_poller([&work](Poller& poller) {
        if (const std::size_t done = poller.poll()) {
            poller.recently_used_ = true;
            work += done;
        }
    });
    return work;
}

[[gnu::flatten]] bool Scheduler::poll_alone(const OperationState& operation) {
    return static_cast<Loop&>(*this).take_quick_turns(operation);
}

// A quick turn only polls. It is taken under the user's coroutine, so it must run none of the user's code.
bool Loop::take_quick_turns(const OperationState& operation) {
    // The stretch says how much may be done before a timer could be due.
    if (operation.awaited() || inherited() || turn_budget - --budget_ > stretch_) return false;
    for (int left = most_quick_turns; left > 0 && ready_.empty() && !descriptors_due_; --left) {
        if (!flushes_.empty()) [[unlikely]]
            flush();
        ++turns_;
        answer_pause_.look([this] { return poll_all() != 0; });
        // Other waiters, and the release of owners, come before the coroutine goes on.
        if (operation.ready()) return ready_.empty() && discarded_.empty();
    }
    return false;
}

void Loop::flush() noexcept {
    List<Runnable> batch;
    batch.splice(flushes_);
    while (!batch.empty()) run(batch.pop_front());
}

std::size_t Loop::run_posted() noexcept {
    List<Runnable> calls;
    mailbox_->take(calls);
    return run_all(calls);
}

// Most turns have a single waiter, which needs no batch.
std::size_t Loop::run_ready() noexcept {
    if (&ready_.front() != &ready_.back() || !discarded_.empty()) return run_all(ready_);
    runs_alone_ = stretch_ > 0;
    run(ready_.pop_front());
    runs_alone_ = false;
    return 1;
}

void Loop::run(Runnable& runnable) noexcept {
    try {
        runnable.run();
    } catch (...) {
        report(std::current_exception());
    }
}

// Runs what is in the queue now. Whatever is queued meanwhile waits for the next call.
std::size_t Loop::run_all(List<Runnable>& queue) noexcept {
    List<Runnable> batch;
    batch.splice(queue);
    std::size_t count = 0;
    for (release_owners(); !batch.empty() && !inherited(); release_owners(), ++count) run(batch.pop_front());
    return count;
}

std::size_t Loop::run_timers() {
    now_ = now();
    if (now_ >= next_descriptor_check_) descriptors_due_ = true;
    if (now_ >= next_parking_ && !inherited()) park_idle_pollers();
    if (timers_.earliest() > now_ || inherited()) return 0;
    const std::size_t expired = timers_.expire(now_);
    release_owners();
    return expired;
}

void Loop::park_idle_pollers() {
    next_parking_ = now_ + parking_interval;
    descriptors_in_use_ = std::exchange(descriptors_recently_used_, false);
    std::size_t spared = options_.polling == Polling::busy ? pollers_never_parked_when_busy : 0;
    for_each_poller([&spared](Poller& poller) {
        if (std::exchange(poller.recently_used_, false)) return;
        if (spared > 0) {
            --spared;
        } else if (poller.arm()) {
            poller.unlink();
        }
    });
}

bool Loop::has_queued_work() const noexcept {
    return !ready_.empty() || !flushes_.empty() || !discarded_.empty();
}

TimePoint Loop::next_work() const noexcept {
    if (running_ || !alive_) return never;
    return has_queued_work() || mailbox_->needs_take() ? TimePoint::min() : timers_.earliest();
}

bool Loop::prepare_to_sleep() {
    if (running_) end_bulk();
    if (has_queued_work()) return false;
    bool idle = true;
    for_each_poller([&idle](Poller& poller) {
        idle = idle && poller.arm();
        if (idle) poller.unlink();
    });
    // Arming one poller may have woken another, or completed an operation.
    if (!idle || !pollers_.empty() || has_queued_work() || !mailbox_->arm()) return false;
    reactor_.wake_by(timers_.earliest());
    spinning_since_ = turns_ + 1;
    return true;
}

void Loop::idle(Duration idle_for) {
    if (options_.polling == Polling::busy) return;
    if (options_.polling == Polling::adaptive && idle_for < options_.spin_time) {
        if (idle_for >= yield_after) sched_yield();
    } else if (prepare_to_sleep()) {
        reactor_.dispatch(true);
    }
}

void Loop::signal_fd() noexcept {
    armed_ = false;
    mailbox_->signal();
}

void Loop::check_can_run() {
    check_thread();
    if (running_) raise(Errc::invalid_argument, "the worker is already running here; use co_await instead");
    check_process();
}

void Loop::check_owner_thread() {
    if (owner_ == std::thread::id()) owner_ = std::this_thread::get_id();
    if (owner_ != std::this_thread::get_id() && !closing_)
        raise(Errc::invalid_argument, "a worker and its handles belong to one thread; use a WorkerRef");
}

void Loop::add_pending(OperationState& operation) noexcept {
    pending_.push_back(operation);
    if (!alive_) operation.cancel(Errc::cancelled);
}

std::size_t Loop::count_operations_on_connections() noexcept {
    std::size_t count = 0;
    for (const OperationState& operation : pending_) count += operation.uses_connection() ? 1 : 0;
    return count;
}

void Loop::report(const std::exception_ptr& exception) noexcept {
    ++unhandled_exceptions_;
    log(LogLevel::error, "unhandled exception: {}", Error(exception).message());
    try {
        if (options_.on_unhandled_exception) options_.on_unhandled_exception(exception);
    } catch (...) {
        ++unhandled_exceptions_;
    }
}

void Loop::cancel_local_operations() noexcept {
    closing_ = true;
    List<OperationState> unvisited;
    unvisited.splice(pending_);
    // The oldest goes first, so that a task is destroyed before it can see its own operations cancelled.
    while (!unvisited.empty()) {
        OperationState& operation = unvisited.front();
        pending_.push_back(operation);
        if (!operation.uses_connection()) operation.cancel(Errc::cancelled);
    }
}

void Loop::close() noexcept {
    const Running running(*this);
    armed_ = false;
    mailbox_watch_.stop();
    List<Runnable> last_calls;
    mailbox_->close(last_calls);
    run_all(last_calls);
    // Handles share reference counts that are not atomic, so no other thread could ever release these.
    run_all(unposted_releases_);
    // Callbacks may submit more operations. Those fail at once, but a chain of callbacks must end somewhere.
    constexpr int last_rounds = 64;
    for (int round = 0; round < last_rounds && !(pending_.empty() && ready_.empty()); ++round) {
        while (!pending_.empty()) pending_.front().cancel(Errc::cancelled);
        run_all(ready_);
    }
    alive_ = false;
    budget_ = final_budget;
    while (!pending_.empty()) pending_.front().cancel(Errc::cancelled);
    run_all(ready_);
    for (Outcome<void>** kept : {&success_, &taken_success_}) {
        if (*kept != nullptr) std::exchange(*kept, nullptr)->release();
    }
    options_.on_unhandled_exception = nullptr;
    options_.verbs.on_event = nullptr;
    reactor_.close();
}

void report_unhandled(Scheduler& scheduler, std::exception_ptr exception) noexcept {
    struct Report final : Runnable {
        Report(Loop& loop, std::exception_ptr exception) : loop(loop) {
            this->exception = std::move(exception);
        }
        void run() override { loop.report(std::unique_ptr<Report>(this)->exception); }
        Loop& loop;
        std::exception_ptr exception;
    };
    if (!scheduler.alive()) return;
    if (auto* report = new (std::nothrow) Report(static_cast<Loop&>(scheduler), std::move(exception)))
        scheduler.schedule(*report);
}

}  // namespace belay::detail
