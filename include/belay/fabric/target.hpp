#pragma once

#include <belay/buffer.hpp>
#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/endpoint.hpp>
#include <belay/lease.hpp>

#include <memory>

namespace belay::fabric {

namespace detail {
class TargetBackend;
}  // namespace detail

/// The client's side of a Service: an endpoint, and a thread that lets transfers reach exposed memory.
/// It is told nothing of them. Every call is safe on any thread.
class BELAY_API Target {
public:
    /// Returns once the endpoint is up.
    /// Errors: invalid_argument; unsupported without libfabric or a matching domain; device_error.
    explicit Target(const EndpointOptions& options = {});
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;
    /// Closes the endpoint, after which no byte moves, and then lets go of the exposed buffers. If the
    /// provider refuses to close the endpoint or a registration, the buffers are never freed.
    ~Target();

    /// For Service::add_peer. It is also in every advertisement.
    Address local_address() const noexcept;

    /// Puts a service in the address vector, which some providers need before it transfers.
    /// Errors: invalid_argument if the address is not of this provider.
    void add_peer(const Address& service);

    /// Opens `memory` to whoever has the advertisement, for as long as the target exists: closing a key does
    /// not stop a transfer that has begun. So expose a pool once, and advertise parts with Advertisement::at.
    /// Errors: invalid_argument if it is empty; access_denied for writes to read-only memory; buffer_busy;
    /// unsupported for atomics; out_of_memory, device_error.
    Advertisement expose(Buffer memory, Access access = Access::read_write);

private:
    std::unique_ptr<detail::TargetBackend> backend_;
};

}  // namespace belay::fabric
