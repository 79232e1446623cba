#pragma once

#include <belay/options.hpp>

#include "transport/verbs/route.hpp"

namespace belay::detail::verbs {

/// What the peer needs to know to connect to a queue pair. It travels in the handshake.
struct Endpoint {
    std::array<std::uint8_t, 16> gid;
    std::uint32_t number, first_sequence;
    std::uint32_t receive_slots;
    std::uint16_t lid;
    std::uint8_t link_layer, gid_type, mtu, reads_accepted, has_atomics, unused;
};

/// A reliable connection's queue pair.
class QueuePair {
public:
    /// `receives` is the depth of its receive queue.
    QueuePair(Route route, ibv_cq* completions, const VerbsOptions& options, std::size_t receives);

    const Route& route() const noexcept { return route_; }
    const Endpoint& endpoint() const noexcept { return endpoint_; }
    std::size_t inline_size() const noexcept { return inline_size_; }
    ibv_qp* get() const noexcept { return queue_pair_.get(); }

    /// Makes it ready to send and receive, and returns the MTU in bytes.
    std::size_t connect(const Endpoint& peer);
    /// After this, nothing of the peer's lands.
    void halt() noexcept;
    /// After this, the device touches no local memory for it.
    void destroy() noexcept { queue_pair_.reset(); }

private:
    void move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask);

    Route route_;
    Qp queue_pair_;
    Endpoint endpoint_{};
    std::size_t inline_size_ = 0;
};

}  // namespace belay::detail::verbs
