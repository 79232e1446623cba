#include "drivers/verbs/monitor.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

namespace belay::detail::verbs {

std::shared_ptr<Monitor> Monitor::start(Loop& loop, std::shared_ptr<Device> device) {
    auto monitor = std::make_shared<Monitor>(loop, std::move(device));
    // The event is posted even to the worker that read it, as it may run the user's callback.
    monitor->device_->events().subscribe(
        monitor.get(), [worker = loop.ref(), weak = std::weak_ptr(monitor)](const DeviceEvent& event) {
            worker.post([weak, event] {
                if (const std::shared_ptr<Monitor> self = weak.lock()) self->on_event(event);
            });
        });
    return monitor;
}

Monitor::Monitor(Loop& loop, std::shared_ptr<Device> device) : loop_(loop), device_(std::move(device)) {
    watch_.start(loop.reactor(), device_->events().fd(), EPOLLIN);
}

void Monitor::collect() {
    if (!device_->events().collect()) watch_.stop();
}

void Monitor::add(const std::shared_ptr<CompletionQueue>& queue) {
    std::erase_if(queues_, [](const WatchedQueue& watched) { return watched.queue.expired(); });
    queues_.push_back({queue, device_->events().last_serial()});
}

std::vector<std::shared_ptr<CompletionQueue>> Monitor::healthy_queues() const {
    std::vector<std::shared_ptr<CompletionQueue>> healthy;
    for (const WatchedQueue& watched : queues_) {
        if (std::shared_ptr<CompletionQueue> queue = watched.queue.lock())
            healthy.push_back(std::move(queue));
    }
    return healthy;
}

void Monitor::on_event(const DeviceEvent& event) {
    using Kind = DeviceEvent::Kind;
    const auto is_meant = [&](const FailureWatch& watch) { return watch.is_meant_by(event); };
    // A queue pair that shares its receives flushes none, so this is how it fails, and how it ends every
    // time.
    if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED) return fail_if(is_meant, queue_pair_failure());
    if (event.type == IBV_EVENT_COMM_EST) {
        for (const FailureWatch& watch : failure_watches_) {
            if (is_meant(watch) && watch.on_first_packet) watch.on_first_packet();
        }
    }
    const Error error = failure(Errc::device_error, "{} reports: {}", event.device, event.description);
    const bool harmless = event.kind >= Kind::port_up;
    log(harmless ? LogLevel::info : LogLevel::warning, "{}", cause_of(error));
    switch (event.kind) {
        case Kind::device_failed:
            device_failed_ = true;
            fail_if([](const FailureWatch&) { return true; }, error);
            break;
        case Kind::completion_queue_failed: on_completion_queue_failed(event, error); break;
        case Kind::queue_pair_failed: fail_if(is_meant, error); break;
        case Kind::port_down: on_port_down(event.port); break;
        case Kind::port_up: port_timers_.erase(event.port); break;
        case Kind::port_changed:
        case Kind::other: break;
    }
    if (const auto& callback = loop_.options().verbs.on_event) callback(event);
}

void Monitor::on_completion_queue_failed(const DeviceEvent& event, const Error& error) {
    const auto is_meant = [&](const WatchedQueue& watched) {
        const std::shared_ptr<CompletionQueue> queue = watched.queue.lock();
        return queue && queue->get() == event.completion_queue && watched.made_after < event.serial;
    };
    if (std::erase_if(queues_, is_meant) == 0) return;
    fail_if(
        [&](const FailureWatch& watch) { return watch.queue_pair.get()->send_cq == event.completion_queue; },
        error);
}

// Queue pairs survive a link that flaps, so it gets as long as any other partition.
void Monitor::on_port_down(unsigned port) {
    Timer& timer = port_timers_.try_emplace(port, [this, port] { on_port_overdue(port); }).first->second;
    if (timer.deadline() == never) loop_.start_after(timer, loop_.options().peer_timeout);
    for (const FailureWatch& watch : failure_watches_) {
        if (watch.on_port_down && watch.queue_pair.route().gid.port_num == port) watch.on_port_down();
    }
}

void Monitor::on_port_overdue(unsigned port) {
    fail_if([port](const FailureWatch& watch) { return watch.queue_pair.route().gid.port_num == port; },
            failure(Errc::peer_lost, "{} port {} has been down for all of Options::peer_timeout",
                    device_->name(), port));
}

void Monitor::fail_if(const std::function<bool(const FailureWatch&)>& affected, const Error& error) {
    List<FailureWatch> failing;
    for (FailureWatch& watch : failure_watches_) {
        if (affected(watch)) failing.push_back(watch);
    }
    while (!failing.empty()) failing.pop_front().on_failure(error);
}

}  // namespace belay::detail::verbs
