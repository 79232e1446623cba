#pragma once

#include <belay/detail/ref.hpp>
#include <belay/verbs/options.hpp>

#include "transport/verbs/handles.hpp"

#include <atomic>
#include <map>
#include <mutex>

namespace belay::detail::verbs {

struct DeviceEvent : belay::verbs::Event {
    const ibv_cq* completion_queue = nullptr;  // only to compare: it may be gone
};

/// A device has one queue of events for the whole process. Whichever worker reads one passes it to all.
/// Thread-safe.
class EventFeed : Pinned {
public:
    /// It is called on any thread, and must not call back.
    using Reader = std::function<void(const DeviceEvent&)>;

    explicit EventFeed(ibv_context* context);

    void subscribe(const void* key, Reader reader);
    void unsubscribe(const void* key) noexcept;

    int fd() const noexcept { return context_->async_fd; }
    /// Passes on all that is queued. False once the device has failed, as there will be no more.
    bool collect();
    bool device_failed() const noexcept { return device_failed_; }

private:
    void publish(const ibv_async_event& event);

    ibv_context* context_;
    std::mutex mutex_;
    std::map<const void*, Reader> readers_;
    std::atomic<bool> device_failed_ = false;
};

}  // namespace belay::detail::verbs
