#pragma once

#include "base/descriptor.hpp"
#include "drivers/ofi/endpoint.hpp"
#include "interop/fabric/engine/module.hpp"

#include <array>
#include <map>

namespace belay::fabric::detail {

using Registration = ofi::Handle<fid_mr>;

/// An entry of the address vector. Several clients may share one.
struct Peer {
    Address address;
    fi_addr_t handle;
    std::size_t uses = 0;
    std::size_t abandoned = 0;  ///< The fabric thread counts the withdrawn and expired pieces here.
    TimePoint last_progress{};  ///< Clients that those pieces hold up are timed from this.
};

struct WorkCompletion {
    const void* request;
    std::optional<Error> error;
};

/// An endpoint with its own domain. Any thread may call it: it makes one call into libfabric at a time, as
/// FI_THREAD_DOMAIN asks.
class Endpoint : Immovable {
public:
    Endpoint(const EndpointOptions& options, Role role);

    const Address& address() const noexcept { return address_; }
    const ofi::Provider& provider() const noexcept { return domain_.provider(); }

    /// EFA's device completes a write when the peer's device has it. FI_DELIVERY_COMPLETE changes nothing
    /// there.
    bool completes_writes_early() const noexcept { return provider().is_efa() && endpoint_.device_writes(); }
    /// Has a read of one byte land where nobody looks. It is only for such an endpoint.
    void discard_byte_of(ofi::WorkRequest& piece) noexcept;

    /// Counts insertions, as providers differ on a second one. Errors: invalid_argument,
    /// closed.
    Peer& insert_peer(const Address& address);
    /// Nothing may be posted to `peer` if this is its last use.
    void remove_peer(Peer& peer) noexcept;

    /// `access` is in libfabric's flags. Errors: out_of_memory, device_error, closed.
    Registration register_memory(ConstBytes memory, std::uint64_t access);
    /// Returns false if the provider refuses. The call can then be repeated.
    [[nodiscard]] bool deregister(Registration& registration) noexcept;
    Advertisement advertise(const Registration& registration, ConstBytes memory) const;

    /// Ends all access to our memory, with no completions. Returns false if the provider refuses, or
    /// takes too long.
    [[nodiscard]] bool close() noexcept;
    /// Leaks the endpoint instead of closing it, and never drives it again. Returns true if that ends all
    /// access to our memory, as it does if the provider moves bytes only when it is called.
    bool freeze() noexcept;

    // Only the fabric thread calls the next three, and never after close().

    /// Returns false if the provider says to try again later.
    Result<bool> post(ofi::WorkRequest& piece, Direction direction, fi_addr_t peer);
    std::vector<WorkCompletion> poll();
    /// Returns by `deadline`, after a wake(), and when poll() is due. Traffic may come if `expecting`.
    void wait(TimePoint deadline, bool expecting);

    void wake() const noexcept;

private:
    Error describe(const fi_cq_err_entry& entry) const;

    std::mutex mutex_;
    ofi::Domain domain_;
    std::array<std::byte, 1> discarded_{};
    Registration discarded_registration_;
    ofi::Endpoint endpoint_;
    Address address_;
    std::map<Address, Peer> peers_;

    Descriptor wakeup_;
    int queue_fd_ = -1;  // It is -1 unless the provider has a descriptor that works.
    TimePoint last_activity_;
};

}  // namespace belay::fabric::detail
