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
    ibv_event_type type{};
    const ibv_cq* completion_queue = nullptr;  // It may dangle, so only compare it.
    std::uint64_t serial = 0;                  // The first event has 1.
};

/// A device has one queue of events for the whole process. Whichever worker reads one passes it to all.
/// Thread-safe.
class EventFeed : Immovable {
public:
    /// It is called on any thread, and must not call back.
    using Reader = std::function<void(const DeviceEvent&)>;

    explicit EventFeed(ibv_context* context);

    /// If the device has failed already, `reader` hears that at once.
    void subscribe(const void* key, Reader reader);
    void unsubscribe(const void* key) noexcept;

    int fd() const noexcept { return context_->async_fd; }
    /// Passes on all queued events. Returns false once the device has failed.
    bool collect();
    /// Collects first, since nobody watches a device that is open but not in use.
    bool device_failed() { return !collect(); }
    /// A new queue may reuse an old one's number or address, so it ignores events up to this serial.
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
