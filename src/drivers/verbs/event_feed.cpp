#include "drivers/verbs/event_feed.hpp"

#include <fcntl.h>

namespace belay::detail::verbs {

namespace {

DeviceEvent translate(const ibv_async_event& event) {
    using Kind = DeviceEvent::Kind;
    DeviceEvent result;
    result.type = event.event_type;
    result.description = ibv_event_type_str(event.event_type);
    const auto about_port = [&](Kind kind) {
        result.kind = kind;
        result.port = static_cast<unsigned>(event.element.port_num);
    };
    switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL: result.kind = Kind::device_failed; break;
        case IBV_EVENT_CQ_ERR:
            result.kind = Kind::completion_queue_failed;
            result.completion_queue = event.element.cq;
            break;
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_QP_REQ_ERR:
        case IBV_EVENT_QP_ACCESS_ERR: result.kind = Kind::queue_pair_failed; [[fallthrough]];
        case IBV_EVENT_COMM_EST:
        case IBV_EVENT_SQ_DRAINED:
        case IBV_EVENT_PATH_MIG:
        case IBV_EVENT_PATH_MIG_ERR:
        case IBV_EVENT_QP_LAST_WQE_REACHED: result.queue_pair = event.element.qp->qp_num; break;
        case IBV_EVENT_PORT_ERR: about_port(Kind::port_down); break;
        case IBV_EVENT_PORT_ACTIVE: about_port(Kind::port_up); break;
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_GID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_SM_CHANGE:
        case IBV_EVENT_CLIENT_REREGISTER: about_port(Kind::port_changed); break;
        default: break;
    }
    return result;
}

}  // namespace

EventFeed::EventFeed(ibv_context* context) : context_(context) {
    fcntl(fd(), F_SETFL, fcntl(fd(), F_GETFL) | O_NONBLOCK);
}

void EventFeed::subscribe(const void* key, Reader reader) {
    const std::lock_guard lock(mutex_);
    if (failure_) reader(*failure_);
    readers_.emplace(key, std::move(reader));
}

void EventFeed::unsubscribe(const void* key) noexcept {
    const std::lock_guard lock(mutex_);
    readers_.erase(key);
}

bool EventFeed::collect() {
    const std::lock_guard lock(mutex_);
    ibv_async_event event{};
    while (!failure_) {
        if (ibv_get_async_event(context_, &event) == 0) {
            // Destroying what the event is about waits for this, so it cannot be left to a worker.
            const std::unique_ptr<ibv_async_event, decltype(&ibv_ack_async_event)> acknowledge(
                &event, ibv_ack_async_event);
            publish(event);
        } else if (errno == EAGAIN || errno == EINTR) {
            return true;
        } else {
            event.event_type = IBV_EVENT_DEVICE_FATAL;  // The device was removed.
            publish(event);
        }
    }
    return false;
}

void EventFeed::publish(const ibv_async_event& event) {
    DeviceEvent translated = translate(event);
    translated.device = ibv_get_device_name(context_->device);
    translated.serial = ++last_serial_;
    if (translated.kind == DeviceEvent::Kind::device_failed) failure_ = translated;
    for (const auto& [key, reader] : readers_) reader(translated);
}

}  // namespace belay::detail::verbs
