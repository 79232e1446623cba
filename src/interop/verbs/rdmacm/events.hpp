#pragma once

#include <belay/detail/ref.hpp>
#include <belay/error.hpp>

#include "base/socket.hpp"

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

namespace belay::detail::verbs {

struct CmIdDestroyer {
    void operator()(rdma_cm_id* id) const noexcept { rdma_destroy_id(id); }
};
using CmId = std::unique_ptr<rdma_cm_id, CmIdDestroyer>;

/// A copy of an event that has been acknowledged. Until then, destroying its identifier would block.
struct CmEvent {
    rdma_cm_event_type type;
    int status;
    std::vector<std::byte> private_data{};
    CmId request{};
};

class EventChannel : Pinned {
public:
    EventChannel();
    ~EventChannel();

    rdma_event_channel* get() const noexcept { return channel_; }
    /// Never blocks.
    std::optional<CmEvent> take_event();

private:
    rdma_event_channel* channel_;
    Descriptor descriptor_;
};

SocketAddress address_of(const sockaddr* address) noexcept;
Error no_route(int number, const SocketAddress& peer);
/// Why `event` ends its identifier, if it does.
std::optional<Error> ending(const CmEvent& event, const SocketAddress& peer);

}  // namespace belay::detail::verbs
