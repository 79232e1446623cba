#include "transport/sim/device.hpp"

#include "transport/control_socket.hpp"
#include "transport/sim/cable.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

using Kind = Packet::Kind;

template <class Visit>
void in_pieces(World& world, std::size_t size, Visit visit) {
    const std::size_t most = world.options().piece_size;
    for (std::size_t offset = 0; offset < size;) {
        const std::size_t piece = std::min(size - offset, most - world.random.below(most / 2));
        visit(offset, piece);
        offset += piece;
    }
}

}  // namespace

Device::Device(World& world, Cable& cable, NodeId node)
    : keys(world), world_(world), cable_(cable), node_(node) {}

// ---- Sending

void Device::send(Packet packet) { enqueue({std::move(packet)}); }

void Device::send_borrowed(std::span<const Piece> payload) {
    for (const Piece& part : payload) {
        in_pieces(world_, part.size, [&](std::size_t offset, std::size_t size) {
            enqueue({{Kind::payload}, {part.data + offset, size}, world_.oracle.any_hold()});
            ++pieces_borrowed_;
        });
    }
}

void Device::stop_borrowing() {
    for (Outgoing& outgoing : queue_) {
        if (outgoing.packet.kind == Kind::payload) read_source(outgoing);
    }
    announce();
}

void Device::post(const RailRequest& request, std::uint64_t key, Cookie cookie) {
    std::vector<Extent> pieces;
    for (const Extent& extent : request.extents) {
        if (is_atomic(request.verb)) {
            pieces.push_back(extent);
            continue;
        }
        in_pieces(world_, extent.size, [&](std::size_t offset, std::size_t size) {
            pieces.push_back({extent.local + offset, extent.remote + offset, size});
        });
    }
    world_.random.shuffle(std::span(pieces));

    const Oracle::Ticket ticket = world_.oracle.any_hold();
    const std::uint64_t number = next_request_++;
    requests_.emplace(number, Request{cookie, ticket, pieces.size()});
    for (const Extent& piece : pieces) {
        enqueue({{.kind = Kind::access,
                  .value = request.operand,
                  .desired = request.desired,
                  .request = number,
                  .key = key,
                  .verb = request.verb,
                  .extent = piece},
                 request.verb == Verb::write ? dma({piece.local, piece.size}) : Bytes(),
                 ticket});
    }
}

void Device::post_probe(Cookie cookie) {
    requests_.emplace(next_request_,
                      Request{.cookie = cookie, .ticket = {}, .pieces_left = 1, .is_probe = true});
    ++probes_pending_;
    send({.kind = Kind::probe, .request = next_request_++});
}

bool Device::may_overtake(const Packet& later, const Packet& earlier) const noexcept {
    if (order == RailTraits::Order::writes_and_atomics || earlier.kind != Kind::access) return false;
    const bool both_write =
        later.kind == Kind::access && later.verb == Verb::write && earlier.verb == Verb::write;
    return !both_write || order == RailTraits::Order::none;
}

void Device::enqueue(Outgoing outgoing) {
    if (stopped_) return;
    auto place = queue_.end();
    while (place != queue_.begin() && may_overtake(outgoing.packet, std::prev(place)->packet)) --place;
    if (outgoing.packet.kind == Kind::access && world_.random.one_in(2))
        place += static_cast<std::ptrdiff_t>(
            world_.random.below(static_cast<std::uint64_t>(queue_.end() - place) + 1));
    queue_.insert(place, std::move(outgoing));
    if (!std::exchange(transmit_due_, true)) world_.soon([this, alive = Ref(&cable_)] { transmit(); });
}

void Device::transmit() {
    if (!queue_.empty()) {
        const bool borrowed = borrowing();
        read_source(queue_.front());
        cable_.carry(*this, std::move(queue_.front().packet));
        queue_.pop_front();
        if (borrowed && !borrowing()) announce();
    }
    transmit_due_ = !queue_.empty();
    if (transmit_due_) world_.soon([this, alive = Ref(&cable_)] { transmit(); });
}

void Device::read_source(Outgoing& outgoing) {
    const ConstBytes source = std::exchange(outgoing.source, {});
    if (source.empty()) return;
    if (outgoing.packet.kind == Kind::payload) --pieces_borrowed_;
    if (world_.oracle.permits(outgoing.ticket, source, false, "sent"))
        outgoing.packet.bytes.assign(source.begin(), source.end());
}

void Device::complete_one() {
    std::swap(finished_[world_.random.below(finished_.size())], finished_.back());
    const Request request = requests_.extract(finished_.back()).mapped();
    finished_.pop_back();
    if (request.is_probe) --probes_pending_;
    *request.cookie = {Completion::succeeded, request.previous};
}

// ---- Receiving

void Device::on_arrival(Packet packet) {
    if (packet.kind == Kind::access) {
        if (packet.verb != Verb::read) return serve(std::move(packet));
        return world_.soon([this, alive = Ref(&cable_), read = std::move(packet)] { serve(read); });
    }
    if (packet.kind == Kind::probe && serving_)
        cable_.carry(*this, {.kind = Kind::answer, .request = packet.request});
    if (packet.kind == Kind::answer) return on_answer(packet);
    if (stopped_ || loss_ || packet.kind == Kind::probe) return;
    switch (packet.kind) {
        case Kind::refusal:
            refused_request_ = packet.request;
            return lose({Errc::peer_lost,
                         "a lease was used after its owner had to fence it, which broke the connection"});
        case Kind::hang_up: return lose(hang_up_error(0));
        case Kind::handshake: std::ranges::copy(packet.bytes, std::back_inserter(handshake_input)); break;
        default: input.push_back(std::move(packet));
    }
    announce();
}

void Device::serve(Packet access) {
    if (!serving_) return;
    serving_ = keys.serve(access);
    access.kind = serving_ ? Kind::answer : Kind::refusal;
    cable_.carry(*this, std::move(access));
    if (!serving_) lose({Errc::peer_lost, "the peer used a fenced lease, which broke the connection"});
}

void Device::on_answer(const Packet& answer) {
    if (!requests_.contains(answer.request)) return;
    Request& request = requests_.at(answer.request);
    const MemoryRange local{answer.extent.local, answer.extent.size};
    if (answer.verb == Verb::read && world_.oracle.permits(request.ticket, local, true, "filled"))
        copy_into(dma(local).data(), answer.bytes);
    request.previous = answer.value;
    if (--request.pieces_left > 0) return;
    finished_.push_back(answer.request);
    announce();
}

void Device::announce() const {
    if (on_event) on_event();
}

// ---- The end of the connection

void Device::hang_up() {
    send({Kind::hang_up});
    on_event = nullptr;
    stopped_ = true;
}

void Device::stop() noexcept {
    on_event = nullptr;
    if (std::exchange(stopped_, true)) return;
    keys.fencing = Keys::Fencing::impossible;
    if (const Duration longest = world_.options().quiesce_time; longest > Duration::zero())
        quiescent_at_ = after(world_.now(), Duration(world_.random.one_to(longest.count())));
    for (; !queue_.empty() && queue_.front().source.empty() && !world_.random.one_in(8); queue_.pop_front())
        cable_.carry(*this, std::move(queue_.front().packet));
    std::erase_if(queue_, [](const Outgoing& outgoing) { return outgoing.packet.kind != Kind::access; });
    pieces_borrowed_ = 0;
    if (is_one_of_several) return;
    // On verbs the sign of life is a socket of its own, which the data need not keep up with.
    const bool overtakes = world_.options().native && world_.random.one_in(2);
    overtakes ? cable_.carry_ahead(*this, {Kind::hang_up}) : cable_.carry(*this, {Kind::hang_up});
}

bool Device::quiesce() noexcept {
    if (world_.now() < quiescent_at_) return false;
    if (requests_.contains(refused_request_))
        requests_.at(refused_request_).cookie->status = Completion::revoked;
    power_off();
    return true;
}

void Device::power_off() noexcept {
    stop();
    quiescent_at_ = {};
    keys.fencing = Keys::Fencing::prompt;
    if (is_one_of_several) serving_ = false;
    // A handshake that hung up has its last packets queued still.
    std::erase_if(queue_, [](const Outgoing& outgoing) { return outgoing.packet.kind == Kind::access; });
    requests_.clear();
    probes_pending_ = 0;
    finished_.clear();
}

void Device::kill() {
    serving_ = false;
    lose({Errc::peer_lost, "this worker was killed"});
    power_off();
}

void Device::lose_path(Error error) {
    if (!loss_) lost_only_path_ = true;
    lose(std::move(error));
}

void Device::report_port_down() {
    port_went_down = true;
    announce();
}

void Device::lose(Error error) {
    if (loss_) return;
    loss_ = std::move(error);
    announce();
}

}  // namespace belay::detail::sim
