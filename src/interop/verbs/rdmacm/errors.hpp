// Translates the failures that librdmacm reports.
#pragma once

#include "base/failure.hpp"
#include "base/socket.hpp"

#include <rdma/rdma_cma.h>

#include <optional>

namespace belay::detail::verbs {

// InfiniBand's connection manager gives these reasons for a rejection.
constexpr int peer_timed_out = 4;
constexpr int no_such_service = 8;
constexpr int rejected_by_program = 28;

inline Error rejection(int reason, const std::string& peer) {
    switch (reason) {
        case peer_timed_out: return failure(Errc::refused, "{} gave up connecting", peer);
        case no_such_service: return failure(Errc::refused, "nobody listens at {}", peer);
        case rejected_by_program: return failure(Errc::refused, "{} rejected the connection", peer);
        default: return failure(Errc::refused, "{} rejected the connection, with reason {}", peer, reason);
    }
}

inline Error no_route(int number, const SocketAddress& peer) {
    return system_failure(number == ETIMEDOUT ? Errc::timed_out : Errc::refused,
                          fmt::format("no RDMA device leads to {}", peer.host()), number);
}

/// Returns the error with which an event ends its identifier, if it does.
inline std::optional<Error> error_of(rdma_cm_event_type type, int status, const SocketAddress& peer) {
    switch (type) {
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR: return no_route(status < 0 ? -status : EHOSTUNREACH, peer);
        case RDMA_CM_EVENT_REJECTED: return rejection(status, peer.to_string());
        case RDMA_CM_EVENT_UNREACHABLE:
            return failure(Errc::timed_out, "{} does not answer", peer.to_string());
        case RDMA_CM_EVENT_CONNECT_ERROR:
            return failure(Errc::refused, "connecting with {} failed, with status {}", peer.to_string(),
                           status);
        // The kernel disconnects for a process that dies, and the two look alike.
        case RDMA_CM_EVENT_DISCONNECTED:
            return failure(Errc::closed, "{} disconnected, or its process ended", peer.to_string());
        case RDMA_CM_EVENT_DEVICE_REMOVAL: return Error(Errc::device_error, "the RDMA device was removed");
        default: return std::nullopt;
    }
}

}  // namespace belay::detail::verbs
