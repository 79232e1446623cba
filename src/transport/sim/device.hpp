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
    void post_probe(Cookie cookie);
    std::size_t requests_pending() const noexcept { return requests_.size() - probes_pending_; }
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
    /// As lose(), for a fault of the cable.
    void lose_path(Error error);
    bool lost_only_path() const noexcept { return lost_only_path_; }
    void report_port_down();
    /// Why nothing will arrive beyond `input`.
    const std::optional<Error>& loss() const noexcept { return loss_; }

    void on_arrival(Packet packet);

    /// Packets for the worker.
    std::deque<Packet> input;
    Blob handshake_input;
    /// Called when there is input, a finished request, room or a loss. It may be empty.
    std::function<void()> on_event;
    Keys keys;
    /// Which of its worker's devices it stands for. It is none on the network that carries handshakes.
    std::optional<std::size_t> port;
    /// If so, it is a queue pair and no more: it never hangs up, and serves no key once it has quiesced.
    bool is_one_of_several = false;
    bool port_went_down = false;
    Duration peer_timeout = Duration::max();
    /// Unless writes and atomics all keep their order, frames overtake requests too.
    RailTraits::Order order = RailTraits::Order::writes_and_atomics;

private:
    struct Request {
        Cookie cookie;
        Oracle::Ticket ticket;
        std::size_t pieces_left;
        std::uint64_t previous = 0;
        bool is_probe = false;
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
    std::size_t probes_pending_ = 0;
    std::vector<std::uint64_t> finished_;
    std::uint64_t next_request_ = 1;
    std::uint64_t refused_request_ = 0;
    std::optional<Error> loss_;
    TimePoint quiescent_at_;
    bool transmit_due_ = false;
    bool stopped_ = false;
    bool serving_ = true;
    bool lost_only_path_ = false;
};

}  // namespace belay::detail::sim
