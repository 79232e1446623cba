#pragma once

#include "drivers/verbs/completion_queue.hpp"
#include "drivers/verbs/queue_pair.hpp"
#include "runtime/loop.hpp"

#include <map>
#include <vector>

namespace belay::detail::verbs {

/// Nothing says why a queue pair has failed if it was answering the peer at the time.
inline Error queue_pair_failure() {
    return {Errc::peer_lost, "the queue pair failed, as when a peer uses a fenced lease or a link goes down"};
}

/// Calls back, at most once, when a device event ends a queue pair.
struct FailureWatch : ListNode<FailureWatch> {
    FailureWatch(const QueuePair& queue_pair, std::function<void(const Error&)> on_failure) noexcept
        : queue_pair(queue_pair),
          on_failure(std::move(on_failure)),
          made_after(queue_pair.route().device->events().last_serial()) {}

    bool is_meant_by(const DeviceEvent& event) const noexcept {
        return queue_pair.endpoint().number == event.queue_pair && made_after < event.serial;
    }

    const QueuePair& queue_pair;
    std::function<void(const Error&)> on_failure;
    std::function<void()> on_first_packet;  ///< It hears of a packet that came before it was ready to send.
    std::function<void()> on_port_down;     ///< It may be empty, and must leave the watches alone.
    std::uint64_t made_after;               // Events up to this serial are about older queue pairs.
};

/// Brings one device's events to one worker: to the connections that they end, and to the user's callback.
class Monitor : Immovable {
public:
    static std::shared_ptr<Monitor> start(Loop& loop, std::shared_ptr<Device> device);
    Monitor(Loop& loop, std::shared_ptr<Device> device);
    ~Monitor() { device_->events().unsubscribe(this); }

    /// Unlink it before its queue pair is destroyed.
    void add(FailureWatch& watch) noexcept { failure_watches_.push_back(watch); }
    /// Call before destroying a queue pair that has failed, as its unread events go with it.
    void collect();
    /// Whether this worker has heard that the device failed.
    bool device_failed() const noexcept { return device_failed_; }

    /// Call with each completion queue as it is made.
    void add(const std::shared_ptr<CompletionQueue>& queue);
    /// Returns the queues that exist and have not failed.
    std::vector<std::shared_ptr<CompletionQueue>> healthy_queues() const;

private:
    struct WatchedQueue {
        std::weak_ptr<CompletionQueue> queue;
        std::uint64_t made_after;
    };

    void on_event(const DeviceEvent& event);
    void on_completion_queue_failed(const DeviceEvent& event, const Error& error);
    void on_port_down(unsigned port);
    void on_port_overdue(unsigned port);
    void fail_if(const std::function<bool(const FailureWatch&)>& affected, const Error& error);

    Loop& loop_;
    std::shared_ptr<Device> device_;
    Watch watch_{[this](std::uint32_t) { collect(); }};
    List<FailureWatch> failure_watches_;
    std::vector<WatchedQueue> queues_;
    std::map<unsigned, Timer> port_timers_;
    bool device_failed_ = false;
};

}  // namespace belay::detail::verbs
