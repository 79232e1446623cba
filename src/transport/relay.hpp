// Tells a relay, which joins two TCP connections, from a router that only translates the addresses of one.
#pragma once

#include "base/descriptor.hpp"

#include <cstdint>

namespace belay::detail {

/// What a client knows of its own TCP connection. Translation may change the port, but not the clock.
struct TcpFingerprint {
    std::uint32_t clock;  ///< That of the TCP timestamp option, whose origin is random.
    std::uint32_t port;
};

TcpFingerprint fingerprint_of(const Descriptor& client) noexcept;

/// Has the sockets that `listener` accepts keep what is_relayed() needs.
void remember_clients(const Descriptor& listener) noexcept;
/// Whether `accepted` is another TCP connection than the one that `client` describes. Ask only once.
bool is_relayed(const Descriptor& accepted, TcpFingerprint client) noexcept;

}  // namespace belay::detail
