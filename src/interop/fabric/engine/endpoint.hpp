#pragma once

#include <belay/fabric/advertisement.hpp>
#include <belay/fabric/request.hpp>

#include "base/descriptor.hpp"
#include "drivers/ofi/endpoint.hpp"
#include "interop/fabric/engine/discovery.hpp"

#include <map>
#include <mutex>
#include <optional>
#include <vector>

namespace belay::fabric::detail {

struct RegionCloser {
    void operator()(fid_mr* region) const noexcept;
    std::mutex* domain_mutex = nullptr;
};
/// Registered memory, which must go before its endpoint object does.
using Region = std::unique_ptr<fid_mr, RegionCloser>;

using Piece = ofi::WorkRequest;

struct PieceResult {
    const void* piece;
    std::optional<Error> error;
};

/// A reliable datagram endpoint with its domain, address vector and completion queue. Any thread may call it:
/// it makes one call into libfabric at a time, as FI_THREAD_DOMAIN asks.
class Endpoint : Pinned {
public:
    Endpoint(const EndpointOptions& options, Role role);

    const Address& address() const noexcept { return address_; }
    const ofi::Provider& provider() const noexcept { return domain_.provider(); }

    /// Counted, because providers differ on what a second insertion means. Errors: invalid_argument, closed.
    fi_addr_t insert_peer(const Address& peer);
    /// Nothing may be posted to `peer` if this is its last use.
    void remove_peer(const Address& peer) noexcept;

    /// `access` is in libfabric's flags. Errors: out_of_memory, device_error, closed.
    Region register_memory(ConstBytes memory, std::uint64_t access);
    Advertisement advertise(const Region& region, ConstBytes memory) const;

    /// Ends all access to our memory, with no completions. False if the provider refuses.
    bool close() noexcept;
    /// In place of close(): leaks the endpoint, and never drives it again. That ends all access to our
    /// memory, and the result is true, if the provider is one that moves bytes only when it is called.
    bool freeze() noexcept;

    // For the one thread that drives it, until close().

    /// False if the provider says to try again later.
    Result<bool> post(Piece& piece, Direction direction, fi_addr_t peer);
    /// Makes progress, and adds to `results`.
    void poll(std::vector<PieceResult>& results);
    /// Returns by `deadline`, after a wake(), and when poll() is due. Traffic may come if `expecting`.
    void wait(TimePoint deadline, bool expecting);

    void wake() const noexcept;

private:
    struct Peer {
        fi_addr_t handle;
        std::size_t uses;
    };

    Error describe(const fi_cq_err_entry& entry) const;

    std::mutex mutex_;
    ofi::Domain domain_;
    ofi::Endpoint endpoint_;
    Address address_;
    std::map<Address, Peer> peers_;

    belay::detail::Descriptor bell_;
    int queue_fd_ = -1;  // the provider's, if it has one that works
    TimePoint last_activity_;
};

}  // namespace belay::fabric::detail
