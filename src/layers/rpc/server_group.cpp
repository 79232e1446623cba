#include <belay/rpc/server_group.hpp>
#include <belay/worker.hpp>

#include "base/fork.hpp"

#include <sched.h>

#include <atomic>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace belay::rpc {

namespace {

std::size_t usable_cores() noexcept {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return static_cast<std::size_t>(CPU_COUNT(&cores));
    return std::max(1U, std::thread::hardware_concurrency());
}

/// Adds up the threads' answers, and reports when the last of them lets go of it.
class Tally : detail::Immovable {
public:
    explicit Tally(std::function<void(const ServerGroupStats&)> report) : report_(std::move(report)) {}
    ~Tally() { report_(sum_); }

    void add(const ServerGroupStats& part) {
        const std::lock_guard lock(mutex_);
        sum_.workers += part.workers;
        sum_.servers += part.servers;
    }

private:
    std::function<void(const ServerGroupStats&)> report_;
    std::mutex mutex_;
    ServerGroupStats sum_;
};

/// How any thread gets the figures of one of the group's.
class Gauge : public std::enable_shared_from_this<Gauge> {
public:
    /// Only the thread itself calls these two.
    void attach(Worker& worker, Server& server) {
        const std::lock_guard lock(mutex_);
        worker_ = worker.ref();
        read_ = [&worker, &server] { return ServerGroupStats{worker.stats(), server.stats()}; };
    }
    void detach() {
        const std::lock_guard lock(mutex_);
        last_ = std::exchange(read_, nullptr)();
    }

    void add_to(const std::shared_ptr<Tally>& tally) {
        std::unique_lock lock(mutex_);
        const WorkerRef worker = read_ ? worker_ : WorkerRef();
        lock.unlock();
        const auto add = [gauge = shared_from_this(), tally] { tally->add(gauge->figures()); };
        // A worker that takes no more posts has been detached.
        if (!worker.post(add)) tally->add(last());
    }

private:
    ServerGroupStats figures() { return read_ ? read_() : last(); }
    ServerGroupStats last() {
        const std::lock_guard lock(mutex_);
        return last_;
    }

    std::mutex mutex_;
    WorkerRef worker_;
    std::function<ServerGroupStats()> read_;
    ServerGroupStats last_;
};

thread_local const void* group_of_this_thread = nullptr;

}  // namespace

class ServerGroup::State {
public:
    explicit State(std::string_view address) : address(address) {}
    ~State() { stop(); }

    /// Returns once the thread listens, and takes on its address, which has the real port.
    void add_thread(const Setup& setup, const ServerGroupOptions& options) {
        std::promise<std::string> listening;
        std::future<std::string> where = listening.get_future();
        threads.emplace_back([this, &setup, options, first = threads.empty(), gauge = add_gauge(),
                              listening = std::move(listening)](const std::stop_token& stop) mutable {
            run(setup, options, first, *gauge, listening, stop);
        });
        address = where.get();
    }

    bool stop() noexcept {
        for (std::jthread& thread : threads) thread.request_stop();
        for (std::jthread& thread : threads) {
            if (thread.joinable()) thread.join();
        }
        return graceful_;
    }

    void gather(std::function<void(const ServerGroupStats&)> report) {
        if (fork_guard.inherited())
            detail::raise(Errc::invalid_argument, "the ServerGroup belongs to the parent process");
        const auto tally = std::make_shared<Tally>(std::move(report));
        const std::lock_guard lock(gauges_mutex_);
        for (const std::shared_ptr<Gauge>& gauge : gauges_) gauge->add_to(tally);
    }

    std::string address;
    std::vector<std::jthread> threads;
    detail::ForkGuard fork_guard;

private:
    std::shared_ptr<Gauge> add_gauge() {
        const std::lock_guard lock(gauges_mutex_);
        return gauges_.emplace_back(std::make_shared<Gauge>());
    }

    void run(const Setup& setup, const ServerGroupOptions& options, bool first, Gauge& gauge,
             std::promise<std::string>& listening, const std::stop_token& stop) noexcept {
        group_of_this_thread = this;
        bool started = false;
        try {
            Worker worker(options.worker);
            Server server(worker, options.server);
            gauge.attach(worker, server);
            const std::unique_ptr<Gauge, void (*)(Gauge*)> attached(&gauge,
                                                                    [](Gauge* ending) { ending->detach(); });
            setup(worker, server);
            Listener listener = worker.listen(address, {.share_port = true, .first_on_port = first});
            listener.screen(options.screen);
            const std::string where = listener.address();
            server.serve(std::move(listener));
            started = true;
            listening.set_value(where);

            worker.run(serve_until(worker, server, stop, options.grace));
        } catch (...) {
            graceful_ = false;
            if (!started) listening.set_exception(std::current_exception());
        }
    }

    static Task<> serve_until(Worker& worker, Server& server, std::stop_token stop, Duration grace) {
        static_cast<void>(co_await worker.sleep(Duration::max()).stop_on(stop).result());
        co_await server.shutdown().timeout(grace);
    }

    std::atomic<bool> graceful_ = true;
    std::mutex gauges_mutex_;
    std::vector<std::shared_ptr<Gauge>> gauges_;
};

ServerGroup::ServerGroup(std::string_view address, const Setup& setup, const ServerGroupOptions& options)
    : state_(std::make_unique<State>(address)) {
    if (!setup) detail::raise(Errc::invalid_argument, "a ServerGroup needs a function that adds its methods");
    if (options.worker.simulation != nullptr) {
        detail::raise(Errc::invalid_argument,
                      "a Simulation has one thread; give each of its workers a Server");
    }
    const std::size_t count = options.threads != 0 ? options.threads : usable_cores();
    for (std::size_t index = 0; index < count; ++index) state_->add_thread(setup, options);
}

ServerGroup::~ServerGroup() {
    // A forked child has none of the threads.
    if (state_->fork_guard.inherited()) static_cast<void>(state_.release());
}

const std::string& ServerGroup::address() const noexcept { return state_->address; }

std::size_t ServerGroup::size() const noexcept { return state_->threads.size(); }

ServerGroupStats ServerGroup::stats() const {
    if (group_of_this_thread == state_.get())
        detail::raise(Errc::invalid_argument,
                      "a ServerGroup's own thread cannot wait for it; await stats(worker)");
    const auto sum = std::make_shared<std::promise<ServerGroupStats>>();
    std::future<ServerGroupStats> done = sum->get_future();
    state_->gather([sum](const ServerGroupStats& stats) { sum->set_value(stats); });
    return done.get();
}

Operation<ServerGroupStats> ServerGroup::stats(Worker& worker) const {
    Promise<ServerGroupStats> sum = worker.promise<ServerGroupStats>();
    Operation<ServerGroupStats> done = sum.operation();
    state_->gather([sum](const ServerGroupStats& stats) mutable { sum.set(stats); });
    return done;
}

bool ServerGroup::stop() noexcept { return state_->fork_guard.inherited() || state_->stop(); }

}  // namespace belay::rpc
