// The service's records of a client and of a transfer.
#pragma once

#include <belay/detail/fabric_job.hpp>

#include "interop/fabric/engine/endpoint.hpp"
#include "interop/fabric/engine/registrations.hpp"

#include <atomic>
#include <future>
#include <list>
#include <memory>

namespace belay::fabric::detail {

/// One add_peer(), which lasts until the transfers made under it have drained.
struct Peer {
    Peer(ClientId id, const Address& address, fi_addr_t handle) noexcept
        : id(id), address(address), handle(handle) {}

    const ClientId id;
    const Address address;
    const fi_addr_t handle;
    /// What max_outstanding_per_client bounds; see Job::accept.
    std::atomic<std::size_t> backlog{0};
};

struct Removal {
    std::shared_ptr<Peer> peer;
    std::promise<void> done;
};

/// A transfer, from its acceptance until the fabric is done with it. It moves between lists by splicing, so
/// its address never changes.
struct Ticket {
    enum class Phase {
        queued,    ///< Its turn has not come.
        ready,     ///< It has its memory, and its next piece is to be posted.
        posted,    ///< The provider has a piece of it.
        dropped,   ///< Posted, and nobody waits for it.
        stranded,  ///< Posted, and resolved already, without its context.
    };

    std::shared_ptr<Job> job;
    std::shared_ptr<Peer> peer;
    TimePoint deadline = never;

    Phase phase = Phase::queued;
    Effect effect = Effect::none;
    ConstBytes memory;
    std::size_t moved = 0;
    Registrations::Hold registration;
    Piece piece;
};

using Tickets = std::list<Ticket>;

}  // namespace belay::fabric::detail
