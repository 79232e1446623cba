#include <belay/worker_thread.hpp>

#include "base/fork.hpp"
#include "base/signals.hpp"

#include <thread>

namespace belay {

struct WorkerThread::Thread {
    std::jthread thread;
    detail::ForkGuard fork_guard;
};

WorkerThread::WorkerThread(Options options) : thread_(std::make_unique<Thread>()) {
    if (options.simulation != nullptr)
        detail::raise(Errc::invalid_argument,
                      "a Simulation has one thread, so it cannot have a WorkerThread");
    std::promise<void> running;
    std::future<void> started = running.get_future();
    auto run = [this, options = std::move(options),
                running = std::move(running)](const std::stop_token& stop) mutable {
        std::optional<Worker> worker;
        try {
            worker_ = &worker.emplace(std::move(options));
        } catch (...) {
            return running.set_exception(std::current_exception());
        }
        ref_ = worker->ref();
        running.set_value();
        Promise<void> stopped = worker->promise<void>();
        const std::stop_callback on_stop(stop, [&stopped] { stopped.set(); });
        worker->run(stopped.operation());
    };
    {
        const detail::OutsideSignalsBlocked blocked;
        thread_->thread = std::jthread(std::move(run));
    }
    started.get();
}

WorkerThread::~WorkerThread() {
    // A forked child does not have the thread.
    if (thread_->fork_guard.inherited()) static_cast<void>(thread_.release());
}

}  // namespace belay
