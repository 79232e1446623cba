#pragma once

#include "runtime/loop.hpp"
#include "transport/verbs/queue_pair.hpp"

#include <map>

namespace belay::detail::verbs {

/// A connection's wish to hear of an event that ends it. It rings at most once.
struct Alarm : ListNode<Alarm> {
    Alarm(const QueuePair& queue_pair, std::function<void(const Error&)> ring) noexcept
        : queue_pair(queue_pair), ring(std::move(ring)) {}

    const QueuePair& queue_pair;
    std::function<void(const Error&)> ring;
};

/// Brings one device's events to one worker: to the connections that they end, and to the user's callback.
class Monitor : Pinned {
public:
    static std::shared_ptr<Monitor> start(Loop& loop, std::shared_ptr<Device> device);
    Monitor(Loop& loop, std::shared_ptr<Device> device);
    ~Monitor() { device_->events().unsubscribe(this); }

    /// Unlink it before its queue pair is destroyed.
    void add(Alarm& alarm) noexcept { alarms_.push_back(alarm); }
    /// Call before destroying a queue pair that has failed, as its unread events go with it.
    void collect();

private:
    void on_event(const DeviceEvent& event);
    void on_port_overdue(unsigned port);
    void ring_if(const std::function<bool(const QueuePair&)>& affected, const Error& error);

    Loop& loop_;
    std::shared_ptr<Device> device_;
    Watch watch_;
    List<Alarm> alarms_;
    std::map<unsigned, Timer> port_timers_;
};

}  // namespace belay::detail::verbs
