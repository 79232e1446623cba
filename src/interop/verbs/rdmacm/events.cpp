#include "interop/verbs/rdmacm/events.hpp"

#include "base/failure.hpp"

#include <fcntl.h>

namespace belay::detail::verbs {

namespace {

// Reasons for a rejection, as InfiniBand's connection manager numbers them.
constexpr int peer_timed_out = 4;
constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;

Error rejection(int reason, const std::string& peer) {
    switch (reason) {
        case peer_timed_out: return failure(Errc::refused, "{} gave up connecting", peer);
        case no_such_service: return failure(Errc::refused, "nobody listens at {}", peer);
        case rejected_by_program: return failure(Errc::refused, "{} rejected the connection", peer);
        default: return failure(Errc::refused, "{} rejected the connection, with reason {}", peer, reason);
    }
}

}  // namespace

EventChannel::EventChannel() : channel_(rdma_create_event_channel()) {
    if (channel_ == nullptr) {
        const int number = errno;
        if (number == ENODEV || number == ENOENT || number == ENOSYS) {
            raise(Errc::unsupported, "librdmacm needs an RDMA device, and the kernel's rdma_ucm module");
        }
        system_failure(Errc::unsupported, "cannot open /dev/infiniband/rdma_cm", number).raise();
    }
    // A forked child that kept it open would hide this process's death from the peer.
    descriptor_ = Descriptor(channel_->fd);
    fcntl(channel_->fd, F_SETFL, fcntl(channel_->fd, F_GETFL) | O_NONBLOCK);
}

EventChannel::~EventChannel() {
    channel_->fd = -1;  // it is the Descriptor's to close
    rdma_destroy_event_channel(channel_);
}

std::optional<CmEvent> EventChannel::take_event() {
    rdma_cm_event* taken = nullptr;
    if (rdma_get_cm_event(channel_, &taken) != 0) return std::nullopt;
    std::optional<CmEvent> event({taken->event, taken->status});
    const std::unique_ptr<rdma_cm_event, decltype(&rdma_ack_cm_event)> acknowledge(taken, rdma_ack_cm_event);
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) event->request.reset(taken->id);

    const bool from_program = event->type == RDMA_CM_EVENT_CONNECT_REQUEST ||
                              event->type == RDMA_CM_EVENT_CONNECT_RESPONSE ||
                              (event->type == RDMA_CM_EVENT_REJECTED && event->status == rejected_by_program);
    if (const auto* data = static_cast<const std::byte*>(taken->param.conn.private_data); from_program)
        event->private_data.assign(data, data + taken->param.conn.private_data_len);
    return event;
}

SocketAddress address_of(const sockaddr* address) noexcept {
    const std::size_t size = address->sa_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
    return {address, static_cast<socklen_t>(size)};
}

Error no_route(int number, const SocketAddress& peer) {
    return system_failure(number == ETIMEDOUT ? Errc::timed_out : Errc::refused,
                          fmt::format("no RDMA device leads to {}", peer.host()), number);
}

std::optional<Error> ending(const CmEvent& event, const SocketAddress& peer) {
    switch (event.type) {
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
            return no_route(event.status < 0 ? -event.status : EHOSTUNREACH, peer);
        case RDMA_CM_EVENT_REJECTED: return rejection(event.status, peer.to_string());
        case RDMA_CM_EVENT_UNREACHABLE:
            return failure(Errc::timed_out, "{} does not answer", peer.to_string());
        case RDMA_CM_EVENT_CONNECT_ERROR:
            return failure(Errc::refused, "connecting with {} failed, with status {}", peer.to_string(),
                           event.status);
        // The kernel disconnects for a process that dies, and the two look alike.
        case RDMA_CM_EVENT_DISCONNECTED:
            return failure(Errc::closed, "{} disconnected, or its process ended", peer.to_string());
        case RDMA_CM_EVENT_DEVICE_REMOVAL: return Error(Errc::device_error, "the RDMA device was removed");
        default: return std::nullopt;
    }
}

}  // namespace belay::detail::verbs
