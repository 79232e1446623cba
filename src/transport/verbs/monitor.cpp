#include "transport/verbs/monitor.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

namespace belay::detail::verbs {

std::shared_ptr<Monitor> Monitor::start(Loop& loop, std::shared_ptr<Device> device) {
    auto monitor = std::make_shared<Monitor>(loop, std::move(device));
    // By letter even when this worker read the event, since the user's callback may run from there.
    monitor->device_->events().subscribe(
        monitor.get(), [worker = loop.ref(), weak = std::weak_ptr(monitor)](const DeviceEvent& event) {
            worker.post([weak, event] {
                if (const std::shared_ptr<Monitor> self = weak.lock()) self->on_event(event);
            });
        });
    return monitor;
}

Monitor::Monitor(Loop& loop, std::shared_ptr<Device> device)
    : loop_(loop), device_(std::move(device)), watch_([this](std::uint32_t) { collect(); }) {
    watch_.start(loop.reactor(), device_->events().fd(), EPOLLIN);
}

void Monitor::collect() {
    if (!device_->events().collect()) watch_.stop();
}

void Monitor::on_event(const DeviceEvent& event) {
    using Kind = DeviceEvent::Kind;
    const bool harmless = event.kind >= Kind::port_up;
    log(harmless ? LogLevel::info : LogLevel::warning, "{} reports: {}", event.device, event.description);
    const auto affected = [&](const QueuePair& pair) {
        return event.kind == Kind::device_failed ||
               (event.kind == Kind::queue_pair_failed && pair.get()->qp_num == event.queue_pair) ||
               (event.kind == Kind::completion_queue_failed && pair.get()->send_cq == event.completion_queue);
    };
    ring_if(affected, failure(Errc::device_error, "{} reports: {}", event.device, event.description));

    // Queue pairs survive a link that flaps, so it gets as long as any other partition.
    if (event.kind == Kind::port_down) {
        const unsigned port = event.port;
        Timer& timer = port_timers_.try_emplace(port, [this, port] { on_port_overdue(port); }).first->second;
        if (timer.deadline() == never) loop_.start_after(timer, loop_.options().peer_timeout);
    }
    if (event.kind == Kind::port_up) port_timers_.erase(event.port);

    if (const auto& callback = loop_.options().verbs.on_event) callback(event);
}

void Monitor::on_port_overdue(unsigned port) {
    ring_if([port](const QueuePair& pair) { return pair.route().gid.port_num == port; },
            failure(Errc::peer_lost, "{} port {} has been down for all of Options::peer_timeout",
                    device_->name(), port));
}

void Monitor::ring_if(const std::function<bool(const QueuePair&)>& affected, const Error& error) {
    List<Alarm> ringing;
    for (Alarm& alarm : alarms_) {
        if (affected(alarm.queue_pair)) ringing.push_back(alarm);
    }
    while (!ringing.empty()) ringing.pop_front().ring(error);
}

}  // namespace belay::detail::verbs
