#include <belay/rpc/server_group.hpp>
#include <belay/worker.hpp>

#include "base/fork.hpp"

#include <sched.h>

#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace belay::rpc {

namespace {

std::size_t usable_cores() noexcept {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return static_cast<std::size_t>(CPU_COUNT(&cores));
    return std::max(1U, std::thread::hardware_concurrency());
}

}  // namespace

class ServerGroup::State {
public:
    explicit State(std::string_view address) : address(address) {}
    ~State() { stop(); }

    /// Returns once the thread listens, and takes on its address, which has the real port.
    void add_thread(const Setup& setup, const ServerGroupOptions& options) {
        std::promise<std::string> listening;
        std::future<std::string> where = listening.get_future();
        threads.emplace_back([this, &setup, options, first = threads.empty(),
                              listening = std::move(listening)](const std::stop_token& stop) mutable {
            run(setup, options, first, listening, stop);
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

    std::string address;
    std::vector<std::jthread> threads;
    detail::ForkGuard fork_guard;

private:
    void run(const Setup& setup, const ServerGroupOptions& options, bool first,
             std::promise<std::string>& listening, const std::stop_token& stop) noexcept {
        bool started = false;
        try {
            Worker worker(options.worker);
            Server server(worker, options.server);
            setup(worker, server);
            Listener listener = worker.listen(address, {.share_port = true, .first_on_port = first});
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

bool ServerGroup::stop() noexcept { return state_->fork_guard.inherited() || state_->stop(); }

}  // namespace belay::rpc
