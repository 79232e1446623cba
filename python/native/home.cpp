#include "home.hpp"

#include <poll.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <stdexcept>

namespace belay::python {

namespace {

using Clock = Pace::Clock;

// Other callbacks of the event loop wait for no longer than this, and one turn of the worker.
constexpr Duration longest_poll = std::chrono::milliseconds(1);

unsigned fork_count = 0;
[[maybe_unused]] const int counting_forks = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });

bool is_running_here(nb::handle loop) {
    return loop.is(nb::module_::import_("asyncio").attr("_get_running_loop")());
}

void shut_down_together(std::span<Worker* const> workers, Duration limit) {
    std::vector<Operation<void>> shutdowns;
    std::vector<pollfd> descriptors;
    for (Worker* worker : workers) {
        shutdowns.push_back(worker->shutdown().timeout(limit));
        descriptors.push_back({worker->fd(), POLLIN, 0});
    }
    const auto done = [&] { return std::ranges::all_of(shutdowns, &Operation<void>::ready); };
    while (!done()) {
        bool idle = true;
        for (Worker* worker : workers) idle = worker->poll() == 0 && worker->arm() && idle;
        if (idle && !done()) ::poll(descriptors.data(), descriptors.size(), -1);
    }
}

}  // namespace

unsigned forks_so_far() noexcept { return fork_count; }

Home::Home(Options options, nb::handle loop)
    : simulated_(options.simulation != nullptr),
      linger_(options.linger),
      pace_(options),
      worker_(std::make_unique<Worker>(std::move(options))),
      loop_(loop) {}

Home::~Home() {
    // Another thread of the parent may have been half-way through the worker.
    if (inherited()) {
        std::ignore = worker_.release();
        for (std::shared_ptr<void>& handle : graveyard_) bury(std::move(handle));
    }
    worker_.reset();
}

Worker& Home::worker() {
    check_access();
    if (state_ != State::open) throw std::runtime_error("the worker is closed, or its event loop is");
    return *worker_;
}

void Home::check_access() {
    if (inherited())
        throw std::runtime_error("this belongs to the parent process; a child needs its own worker");
    if (may_touch_handles()) return;
    const bool follows_loop = state_ == State::open && is_running_here(loop_);
    if (follows_loop && !away_) thread_ = std::this_thread::get_id();
    if (may_touch_handles()) return;
    throw std::runtime_error(
        "this belongs to the thread of its event loop; use loop.call_soon_threadsafe() or "
        "asyncio.run_coroutine_threadsafe()");
}

bool Home::may_touch_handles() const noexcept {
    if (inherited() || away_) return false;
    return state_ == State::closed || (state_ == State::open && thread_ == std::this_thread::get_id());
}

void Home::bury(std::shared_ptr<void> handle) noexcept {
    if (inherited()) {
        std::ignore = new (std::nothrow) std::shared_ptr<void>(std::move(handle));
        return;
    }
    graveyard_.push_back(std::move(handle));
    if (graveyard_.size() == 1) ref_.post([] {});
}

void Home::empty_graveyard() noexcept { std::exchange(graveyard_, {}).clear(); }

std::vector<Home::Key> Home::poll() {
    Worker& running = worker();
    if (!simulated_) {
        blocking([&] {
            const Clock::time_point start = Clock::now();
            polling_ = true;
            bool busy = running.poll() != 0;
            if (busy) pace_.on_work(start);
            if (!busy) sched_yield();  // The peer may be waiting for this very core.
            while (busy && signals_.empty() && Clock::now() < start + longest_poll)
                busy = running.poll() != 0;
            polling_ = false;
        });
    }
    empty_graveyard();
    if (log_is_waiting()) signals_.push_back(log_key);
    std::vector<Key> keys = std::exchange(signals_, {});
    sweep();
    return keys;
}

bool Home::arm() {
    Worker& resting = worker();
    if (!signals_.empty() || !graveyard_.empty()) return false;
    return simulated_ || (!pace_.stays_awake(Clock::now()) && resting.arm());
}

void Home::signal(Key key) {
    signals_.push_back(key);
    // Outside poll(), the descriptor has to say that there is something to tell.
    if (signals_.size() == 1 && !polling_ && !simulated_) ref_.post([] {});
}

void Home::close(const std::vector<std::shared_ptr<Home>>& homes) {
    std::vector<Home*> closing;
    for (const std::shared_ptr<Home>& home : homes) {
        if (!home) throw nb::type_error("None is not a worker");
        if (!home->is_open() || std::ranges::count(closing, home.get()) != 0) continue;
        if (home->away_) throw std::runtime_error("another thread is using the worker");
        closing.push_back(home.get());
    }
    std::vector<Worker*> workers;
    Duration linger = Duration::zero();
    for (Home* home : closing) {
        home->state_ = State::closing;
        home->empty_graveyard();
        if (!home->simulated_) workers.push_back(home->worker_.get());
        linger = std::max(linger, home->linger_);
    }
    if (workers.size() > 1) {
        const WithoutGil lingering;
        try {
            shut_down_together(workers, linger);
        } catch (const Exception&) {
            // A debug build of the library refuses other threads. Each worker then lingers by itself.
        }
    }
    for (Home* home : closing) {
        home->blocking([home] { home->worker_.reset(); });
        home->state_ = State::closed;
        home->empty_graveyard();
    }
    sweep();
}

}  // namespace belay::python
