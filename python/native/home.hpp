// A worker's handles belong to one thread, but Python can call or collect an object on any.
#pragma once

#include "deferred.hpp"
#include "module.hpp"
#include "pace.hpp"

#include <belay/worker.hpp>

#include <thread>

namespace belay::python {

/// Counts the forks between the first process and this one.
unsigned forks_so_far() noexcept;

/// A worker, and the guard of its handles. Call it only with the GIL, except where it says otherwise.
class Home : public std::enable_shared_from_this<Home> {
public:
    /// Tells Python what has happened: the operation that it watches under this key is ready, or the desk
    /// with this key has news.
    using Key = std::uint64_t;
    static constexpr Key log_key = 0;

    /// The worker follows `loop` to whichever thread runs it. The caller keeps the loop alive.
    Home(Options options, nb::handle loop);
    Home(const Home&) = delete;
    Home& operator=(const Home&) = delete;
    ~Home();

    /// Raises RuntimeError unless this thread may use the worker now.
    Worker& worker();
    /// As worker(), but allows a closed one, whose handles can still be looked at.
    void check_access();
    bool is_open() const noexcept { return state_ == State::open && !inherited(); }
    bool inherited() const noexcept { return forks_ != forks_so_far(); }

    /// Returns what `call` does. Other threads run meanwhile, if it may move that many bytes.
    template <class Call>
    auto moving(std::size_t bytes, Call call) {
        const Away away(*this, bytes >= bytes_worth_releasing_the_gil);
        return call();
    }
    template <class Call>
    auto blocking(Call call) {
        return moving(bytes_worth_releasing_the_gil, std::move(call));
    }

    /// Runs the worker until it is idle or has something to tell, but not for long.
    std::vector<Key> poll();
    /// Returns false if the worker wants another turn instead of sleeping.
    bool arm();
    /// The worker's own tasks call this, with or without the GIL.
    void signal(Key key);
    bool has_signals() const noexcept { return !signals_.empty(); }

    /// Destroys the workers, from any thread. They are polled together first, as they may be each other's
    /// peers.
    static void close(const std::vector<std::shared_ptr<Home>>& homes);

    /// Destroys `handle` now if that is safe, and otherwise has the worker's thread do it.
    template <class T>
    void dispose(T handle) noexcept {
        if (!may_touch_handles()) bury(std::make_shared<T>(std::move(handle)));
    }

private:
    enum class State { open, closing, closed };

    // A simulation runs all of its workers at once, so only the GIL can guard them.
    class Away {
    public:
        Away(Home& home, bool release) : home_(home) {
            home.away_ = true;
            gil_.emplace(release && !home.simulated_);
        }
        Away(const Away&) = delete;
        Away& operator=(const Away&) = delete;
        ~Away() {
            gil_.reset();
            home_.away_ = false;
        }

    private:
        Home& home_;
        std::optional<WithoutGil> gil_;
    };

    bool may_touch_handles() const noexcept;
    void bury(std::shared_ptr<void> handle) noexcept;
    void empty_graveyard() noexcept;

    bool simulated_;
    Duration linger_;
    Pace pace_;
    std::unique_ptr<Worker> worker_;
    WorkerRef ref_ = worker_->ref();
    nb::handle loop_;
    std::thread::id thread_ = std::this_thread::get_id();
    unsigned forks_ = forks_so_far();
    State state_ = State::open;
    bool away_ = false;  // Its thread is in the library, perhaps without the GIL.
    bool polling_ = false;
    std::vector<Key> signals_;
    std::vector<std::shared_ptr<void>> graveyard_;
};

/// A handle of a worker, as Python holds it.
template <class T>
class Owned {
public:
    Owned(std::shared_ptr<Home> home, T handle) noexcept
        : home_(std::move(home)), handle_(std::move(handle)) {}
    // NOLINTNEXTLINE(performance-move-constructor-init): home() is never null, even after a move.
    Owned(Owned&& other) noexcept : home_(other.home_), handle_(std::exchange(other.handle_, std::nullopt)) {}
    ~Owned() { drop(); }

    const std::shared_ptr<Home>& home() const noexcept { return home_; }
    /// For starting work. It raises RuntimeError as Home::worker() does. A handle that was dropped is empty.
    T& use() {
        home_->worker();
        return look();
    }
    /// As use(), for what still makes sense once the worker is closed.
    T& look() {
        home_->check_access();
        return handle_ ? *handle_ : handle_.emplace();
    }
    /// Any thread may call this.
    void drop() noexcept {
        if (std::optional<T> handle = std::exchange(handle_, std::nullopt))
            home_->dispose(std::move(*handle));
    }

private:
    SweepLast sweep_last_;
    std::shared_ptr<Home> home_;
    std::optional<T> handle_;
};

}  // namespace belay::python
