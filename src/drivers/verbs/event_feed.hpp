#pragma once

#include <belay/detail/ref.hpp>
#include <belay/verbs/options.hpp>

#include "drivers/verbs/handles.hpp"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

namespace belay::detail::verbs {

struct DeviceEvent : belay::verbs::Event {
    const ibv_cq* completion_queue = nullptr;  // only to compare: it may be gone
    std::uint64_t serial = 0;                  // counted from 1
};

/// A device has one queue of events for the whole process. Whichever worker reads one passes it to all.
/// Thread-safe.
class EventFeed : Pinned {
public:
    /// It is called on any thread, and must not call back.
    using Reader = std::function<void(const DeviceEvent&)>;

    explicit EventFeed(ibv_context* context);

    /// If the device has failed already, `reader` hears that at once.
    void subscribe(const void* key, Reader reader);
    void unsubscribe(const void* key) noexcept;

    int fd() const noexcept { return context_->async_fd; }
    /// Passes on all that is queued. False once the device has failed, as there will be no more.
    bool collect();
    /// Collects first, since nobody watches a device that is open but not in use.
    bool device_failed() { return !collect(); }
    /// Events up to this one are not about a queue that is made now, though it may get the number or the
    /// address of one that they name.
    std::uint64_t last_serial() const noexcept { return last_serial_; }

private:
    void publish(const ibv_async_event& event);

    ibv_context* context_;
    std::mutex mutex_;
    std::map<const void*, Reader> readers_;
    std::optional<DeviceEvent> failure_;
    std::atomic<std::uint64_t> last_serial_ = 0;
};

}  // namespace belay::detail::verbs
