#pragma once

#include "transport/sim/keys.hpp"

#include <deque>
#include <optional>

namespace belay::detail::sim {

class Cable;

/// One end of a Cable. It works whether or not its worker is polled. It reads memory late and in pieces,
/// lands the pieces of a request in any order, and reorders requests as far as `order` allows.
class Device : Immovable {
public:
    Device(World& world, Cable& cable, NodeId node);

    World& world() const noexcept { return world_; }
    Cable& cable() const noexcept { return cable_; }
    NodeId node() const noexcept { return node_; }

    // Frames, which leave in the order given.

    void send(Packet packet);
    /// Reads `payload` only as each piece leaves.
    void send_borrowed(std::span<const Piece> payload);
    bool borrowing() const noexcept { return pieces_borrowed_ > 0; }
    void stop_borrowing();

    // One-sided requests.

    void post(const RailRequest& request, std::uint64_t key, Cookie cookie);
    std::size_t requests_pending() const noexcept { return requests_.size(); }
    bool has_finished() const noexcept { return !finished_.empty(); }
    /// Completes any one of the requests that have finished.
    void complete_one();

    // The end of the connection.

    /// Sends what is queued, and then hangs up.
    void hang_up();
    /// Loses some of the frames that are queued, and hangs up. Requests go on until quiesce() succeeds.
    void stop() noexcept;
    /// Returns false until a while after stop(), by SimulationOptions::quiesce_time.
    bool quiesce() noexcept;
    /// Stops and quiesces at once. What has left still lands.
    void power_off() noexcept;
    /// Powers off, and serves no key either.
    void kill();
    void lose(Error error);
    /// Why nothing will arrive beyond `input`.
    const std::optional<Error>& loss() const noexcept { return loss_; }

    void on_arrival(Packet packet);

    /// Packets for the worker.
    std::deque<Packet> input;
    Blob handshake_input;
    /// Called when there is input, a finished request, room or a loss. It may be empty.
    std::function<void()> on_event;
    Keys keys;
    Duration peer_timeout = Duration::max();
    /// Unless writes and atomics all keep their order, frames overtake requests too.
    RailTraits::Order order = RailTraits::Order::writes_and_atomics;

private:
    struct Request {
        Cookie cookie;
        Oracle::Ticket ticket;
        std::size_t pieces_left;
        std::uint64_t previous = 0;
    };
    struct Outgoing {
        Packet packet;
        ConstBytes source{};  // It is read into the packet as that leaves.
        Oracle::Ticket ticket{};
    };

    bool may_overtake(const Packet& later, const Packet& earlier) const noexcept;
    void enqueue(Outgoing outgoing);
    void transmit();
    void read_source(Outgoing& outgoing);
    void serve(Packet access);
    void on_answer(const Packet& answer);
    void announce() const;

    World& world_;
    Cable& cable_;
    NodeId node_;
    std::deque<Outgoing> queue_;
    std::size_t pieces_borrowed_ = 0;
    std::map<std::uint64_t, Request> requests_;
    std::vector<std::uint64_t> finished_;
    std::uint64_t next_request_ = 1;
    std::uint64_t refused_request_ = 0;
    std::optional<Error> loss_;
    TimePoint quiescent_at_;
    bool transmit_due_ = false;
    bool stopped_ = false;
    bool serving_ = true;
};

}  // namespace belay::detail::sim
