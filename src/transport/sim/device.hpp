#pragma once

#include "transport/sim/keys.hpp"

#include <deque>
#include <optional>

namespace belay::detail::sim {

class Cable;

/// One end of a Cable. It works on its own, whether or not its worker is polled: it reads memory late and in
/// pieces, lands the pieces of a request in any order, and lets later work overtake a read.
class Device : Pinned {
public:
    struct Request {
        Oracle::Ticket ticket;
        std::size_t pieces_left = 0;
        std::uint64_t previous = 0;
    };

    Device(World& world, Cable& cable, NodeId node);

    World& world() const noexcept { return world_; }
    Cable& cable() const noexcept { return cable_; }
    NodeId node() const noexcept { return node_; }

    // Sending. Packets leave in the order given.

    void send(Packet packet);
    /// Reads `payload` only as each piece leaves.
    void send_borrowed(std::span<const Piece> payload);
    bool borrowing() const noexcept { return pieces_borrowed_ > 0; }
    void stop_borrowing();
    void post(const NativeRequest& request, std::uint64_t key);

    /// Requests finish in any order; this takes the oldest, if it has.
    std::optional<std::uint64_t> take_finished();
    bool has_finished() const noexcept {
        return !requests_.empty() && requests_.begin()->second.pieces_left == 0;
    }
    std::size_t requests_pending() const noexcept { return requests_.size(); }

    // Its end.

    /// Sends what is queued, and then hangs up.
    void hang_up();
    /// Lets go of local memory, loses some of what is queued, and hangs up. What has left still lands.
    void stop() noexcept;
    /// The same, and it serves no key either.
    void kill();
    void lose(Error error);
    /// Why nothing will arrive beyond `input`.
    std::optional<Error> loss() const;

    void on_arrival(Packet packet);

    /// Packets for the worker.
    std::deque<Packet> input;
    Blob handshake_input;
    /// Called when there is input, a finished request, room or a loss. It may be empty.
    std::function<void()> on_news;
    Keys keys;
    Duration peer_timeout = Duration::max();
    /// Whether other packets leave ahead of native requests.
    bool frames_overtake = false;

private:
    struct Departure {
        Packet packet;
        ConstBytes source{};  // to be read into the packet
        Oracle::Ticket ticket{};
    };

    void enqueue(Departure departure);
    void depart();
    void read_source(Departure& departure);
    void serve(Packet access);
    void on_answer(const Packet& answer);
    void announce() const;

    World& world_;
    Cable& cable_;
    NodeId node_;
    std::deque<Departure> queue_;
    std::size_t pieces_borrowed_ = 0;
    std::map<std::uint64_t, Request> requests_;
    std::uint64_t next_request_ = 1;
    std::uint64_t refused_request_ = 0;
    std::optional<Error> loss_;
    bool departure_due_ = false;
    bool stopped_ = false;
    bool serving_ = true;
};

}  // namespace belay::detail::sim
