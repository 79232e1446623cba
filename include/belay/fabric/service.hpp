#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/fabric_job.hpp>
#include <belay/duration.hpp>
#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/endpoint.hpp>
#include <belay/fabric/request.hpp>
#include <belay/fabric/transfer.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <utility>

namespace belay::fabric {

/// A service's settings.
struct Options {
    /// Where the service is on the fabric.
    EndpointOptions endpoint{};
    /// Transfers that have had their turn and are not yet resolved. The rest wait in their client's queue.
    std::size_t max_in_flight = 128;
    /// One client's share of those, which is all that it can hold up by stalling. 0 means a quarter.
    std::size_t max_in_flight_per_client = 0;
    /// A client's transfers that are queued, posted, or waiting for their checksum or for the delivery
    /// thread. Beyond this, its requests are refused with `queue_full`.
    std::size_t max_outstanding_per_client = 4096;
    /// Longer transfers go in pieces of this size, or of the provider's limit if that is less.
    std::size_t piece_size = std::size_t{4} << 20;
    /// A client that has work, and finishes no piece for this long, fails its transfers with `peer_lost`.
    Duration peer_timeout = std::chrono::seconds(10);
    /// Bounds on the registration cache, which only registrations in use may exceed. With 0, memory is
    /// registered anew for each transfer, and needs no invalidate().
    std::size_t cache_entries = 1024;
    /// The bound on the bytes that cached registrations cover.
    std::size_t cache_bytes = std::size_t{1} << 30;
    /// Gets what callbacks and executors throw, on their thread. If empty, those exceptions are discarded.
    std::function<void(std::exception_ptr)> on_unhandled_exception{};
    /// Has the cache work on an RDMA device too. Set it only if you call invalidate() before you free any
    /// memory that has been transferred, as the device would go on using the old pages.
    bool cache_on_devices = false;
};

/// The state of the registration cache. Storage that was registered ahead counts only towards `hits`.
struct CacheStats {
    std::size_t entries = 0;   ///< Registrations that it holds.
    std::size_t bytes = 0;     ///< What they cover.
    std::uint64_t hits = 0;    ///< Lookups that found one.
    std::uint64_t misses = 0;  ///< Lookups that had to make one.
};

/// Writes to and reads from memory that clients have registered with plain libfabric.
///
/// Every call is safe on any thread. The service has three threads of its own: the *fabric thread* posts and
/// polls, another computes checksums, and the *delivery thread* runs callbacks, resumes coroutines and
/// destroys abandoned contexts. No context is given back or destroyed while the fabric can touch its memory.
class BELAY_API Service {
public:
    /// Returns once the endpoint is up.
    /// Errors: invalid_argument; unsupported without libfabric or a matching domain; device_error.
    explicit Service(Options options = {});
    Service(const Service&) = delete;
    Service& operator=(const Service&) = delete;
    /// Calls stop().
    ~Service();

    /// Some providers, such as efa-direct, need clients to put this in their address vector.
    Address local_address() const noexcept;
    /// Transfers that are queued or posted, abandoned ones included.
    std::size_t outstanding() const noexcept;

    /// Makes `client` known. Nothing is sent, and repeating the call changes nothing.
    /// Errors: invalid_argument if the address is not of this provider, or the client has another; closed.
    void add_peer(ClientId client, const Address& address);
    /// Refuses further requests for `client`, whose id is free again at once. Its transfers run their course,
    /// and then it is forgotten and the future is ready. For an unknown client, it is ready at once.
    std::future<void> remove_peer(ClientId client);

    /// Submits `request` now, and never blocks. Transfers to one client start in order, and may finish in
    /// any; but none starts while one that was abandoned or has timed out is still posted to its address.
    /// Refusals: closed, queue_full; invalid_argument for a client that was not added with the
    /// advertisement's address, or a direction that the context cannot serve.
    /// Errors: timed_out, peer_lost, access_denied, out_of_bounds, out_of_memory, device_error, what the
    /// context threw, and cancelled by stop(). With Effect::unknown, any of the bytes may have moved.
    template <class Context>
    Transfer<Context> transfer(Request<Context> request) {
        auto job = std::make_shared<detail::JobWith<Context>>(std::move(request));
        submit(job);
        return Transfer<Context>(std::move(job));
    }

    /// Registers `memory` ahead, outside the cache's bounds, and gives a handle that owns the registration.
    /// Keep a slice of it in each context. When the last one goes, on any thread, the memory is deregistered
    /// and then released, so it needs no invalidate(). The handle may outlive the service.
    /// Errors: those of register_storage().
    [[nodiscard]] Buffer register_buffer(Buffer memory);
    /// Registers memory ahead, outside the cache's bounds, until invalidate() or stop(). Transfers pause
    /// meanwhile. Clients get no access to it.
    /// Errors: invalid_argument if it is empty; out_of_memory, device_error, closed.
    void register_storage(std::span<std::byte> storage);
    /// Works as register_storage() does, for memory that serves only as a source.
    void register_read_only_storage(std::span<const std::byte> storage);

    /// Drops every registration that overlaps `memory`, cached or made ahead, and waits for the transfers
    /// whose own bytes overlap it. Call it before freeing memory that is registered ahead or cached: a device
    /// would go on using the old pages. Returns false if `limit` passes first, and may then be called again.
    /// It also returns false if the provider refuses to close a registration, or if stop() could not close
    /// the endpoint on such a transfer. Never free the memory until a call has returned true. Errors:
    /// invalid_argument if it would have to wait inside a context's source() or destination().
    bool invalidate(std::span<const std::byte> memory, Duration limit = Duration::max());
    /// What the cache holds now, and how it has done since the start.
    CacheStats cache_stats() const;

    /// Refuses new requests, gives the others `grace` to finish, and closes the endpoint, in bounded time
    /// whatever clients do. What is left fails with `cancelled`, and has its context. It returns once every
    /// callback has run; from a callback, once the endpoint is closed; and from a context's source() or
    /// destination(), at once.
    void stop(Duration grace = Duration::zero()) noexcept;

private:
    void submit(std::shared_ptr<detail::Job> job);

    std::shared_ptr<detail::ServiceBackend> backend_;
};

}  // namespace belay::fabric
