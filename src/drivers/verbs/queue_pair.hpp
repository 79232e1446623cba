#pragma once

#include "drivers/verbs/settings.hpp"

namespace belay::detail::verbs {

/// What the peer needs to know to connect to a queue pair. It travels in the handshake.
struct Endpoint {
    std::array<std::uint8_t, 16> gid;
    std::uint32_t number, first_sequence;
    std::uint32_t receive_slots;
    std::uint16_t lid;
    std::uint8_t link_layer, gid_type, mtu, reads_accepted, has_atomics, needs_gid;
};

/// A reliable connection's queue pair.
class QueuePair {
public:
    /// `options` must outlive it. With `shared_receives`, it has no receive queue of its own.
    QueuePair(Route route, ibv_cq* completions, const VerbsOptions& options, const Settings& settings,
              ibv_srq* shared_receives = nullptr);

    const Route& route() const noexcept { return route_; }
    const Settings& settings() const noexcept { return settings_; }
    const Endpoint& endpoint() const noexcept { return endpoint_; }
    std::size_t inline_size() const noexcept { return inline_size_; }
    ibv_qp* get() const noexcept { return queue_pair_.get(); }

    /// Returns what the two ends agree on: addresses, partition, MTU, sequence numbers and reads in flight.
    ibv_qp_attr path_to(const Endpoint& peer) const;
    /// Makes it ready to send and receive along `path`. All else comes from the options.
    /// On RoCE, it blocks for up to a second while the kernel looks for the peer's hardware address.
    void connect(ibv_qp_attr path);
    /// Returns the current attributes.
    ibv_qp_attr query() const;
    /// Returns an errno. `part` may be empty.
    int post_receive(std::uint64_t id, ibv_sge part) const noexcept {
        ibv_recv_wr request{id, nullptr, &part, part.length > 0 ? 1 : 0};
        ibv_recv_wr* refused = nullptr;
        return ibv_post_recv(get(), &request, &refused);
    }

    /// Moves it to the error state. If that succeeds, nothing more of the peer's lands.
    [[nodiscard]] bool halt() noexcept;
    /// If this succeeds, the device touches no more local memory for it. If not, it can be tried again.
    [[nodiscard]] bool destroy() noexcept { return try_destroy(queue_pair_); }

private:
    void create(ibv_qp_init_attr attributes);
    bool try_create(ibv_qp_init_attr attributes, std::size_t inline_size);
    void label_packets(ibv_ah_attr& address) const;
    void check_hop_limit() const;
    void move_to(ibv_qp_state state, ibv_qp_attr attributes, int mask);

    Route route_;
    const VerbsOptions& options_;
    Settings settings_;
    Qp queue_pair_;
    Endpoint endpoint_{};
    std::size_t inline_size_ = 0;
};

}  // namespace belay::detail::verbs
