#pragma once

#include "drivers/verbs/completion_queue.hpp"
#include "drivers/verbs/queue_pair.hpp"
#include "runtime/loop.hpp"

#include <map>
#include <vector>

namespace belay::detail::verbs {

/// A connection's wish to hear of an event that ends it. It rings at most once.
struct Alarm : ListNode<Alarm> {
    Alarm(const QueuePair& queue_pair, std::function<void(const Error&)> ring) noexcept
        : queue_pair(queue_pair),
          ring(std::move(ring)),
          made_after(queue_pair.route().device->events().last_serial()) {}

    const QueuePair& queue_pair;
    std::function<void(const Error&)> ring;
    std::uint64_t made_after;  // an event's serial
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
    /// Whether this worker has been told so. Nothing follows that.
    bool device_failed() const noexcept { return device_failed_; }

    /// Call with each completion queue as it is made.
    void add(const std::shared_ptr<CompletionQueue>& queue);
    /// Those that still exist, and have not failed.
    std::vector<std::shared_ptr<CompletionQueue>> sound_queues() const;

private:
    struct WatchedQueue {
        std::weak_ptr<CompletionQueue> queue;
        std::uint64_t made_after;
    };

    void on_event(const DeviceEvent& event);
    void on_completion_queue_failed(const DeviceEvent& event, const Error& error);
    void on_port_down(unsigned port);
    void on_port_overdue(unsigned port);
    void ring_if(const std::function<bool(const Alarm&)>& affected, const Error& error);

    Loop& loop_;
    std::shared_ptr<Device> device_;
    Watch watch_;
    List<Alarm> alarms_;
    std::vector<WatchedQueue> queues_;
    std::map<unsigned, Timer> port_timers_;
    bool device_failed_ = false;
};

}  // namespace belay::detail::verbs
