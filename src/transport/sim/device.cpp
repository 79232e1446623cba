#include "transport/sim/device.hpp"

#include "transport/lifeline.hpp"
#include "transport/sim/cable.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

using Kind = Packet::Kind;

template <class Visit>
void in_pieces(World& world, std::size_t size, Visit visit) {
    const std::size_t most = world.options().piece_size;
    for (std::size_t offset = 0; offset < size;) {
        const std::size_t piece = std::min(size - offset, most - world.dice.below(most / 2));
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
    for (Departure& departure : queue_) {
        if (departure.packet.kind == Kind::payload) read_source(departure);
    }
    announce();
}

void Device::post(const NativeRequest& request, std::uint64_t key) {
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
    world_.dice.shuffle(std::span(pieces));

    const Oracle::Ticket ticket = world_.oracle.any_hold();
    const std::uint64_t number = next_request_++;
    requests_.emplace(number, Request{ticket, pieces.size()});
    for (const Extent& piece : pieces) {
        enqueue({{.kind = Kind::access,
                  .value = request.operand,
                  .desired = request.desired,
                  .request = number,
                  .key = key,
                  .verb = request.verb,
                  .extent = piece},
                 request.verb == Verb::write ? ConstBytes(piece.local, piece.size) : ConstBytes(),
                 ticket});
    }
}

void Device::enqueue(Departure departure) {
    if (stopped_) return;
    auto place = queue_.end();
    while (frames_overtake && departure.packet.kind != Kind::access && place != queue_.begin() &&
           std::prev(place)->packet.kind == Kind::access)
        --place;
    queue_.insert(place, std::move(departure));
    if (!std::exchange(departure_due_, true)) world_.soon([this, alive = Ref(&cable_)] { depart(); });
}

void Device::depart() {
    if (!queue_.empty()) {
        const bool borrowed = borrowing();
        read_source(queue_.front());
        cable_.carry(*this, std::move(queue_.front().packet));
        queue_.pop_front();
        if (borrowed && !borrowing()) announce();
    }
    departure_due_ = !queue_.empty();
    if (departure_due_) world_.soon([this, alive = Ref(&cable_)] { depart(); });
}

void Device::read_source(Departure& departure) {
    const ConstBytes source = std::exchange(departure.source, {});
    if (source.empty()) return;
    if (departure.packet.kind == Kind::payload) --pieces_borrowed_;
    if (world_.oracle.permits(departure.ticket, source, false, "sent")) {
        departure.packet.bytes.assign(source.begin(), source.end());
    }
}

std::optional<std::uint64_t> Device::take_finished() {
    if (!has_finished()) return std::nullopt;
    return requests_.extract(requests_.begin()).mapped().previous;
}

// ---- Receiving

void Device::on_arrival(Packet packet) {
    if (packet.kind == Kind::access) {
        if (packet.verb != Verb::read) return serve(std::move(packet));
        return world_.soon([this, alive = Ref(&cable_), read = std::move(packet)] { serve(read); });
    }
    if (stopped_ || loss_) return;
    switch (packet.kind) {
        case Kind::answer: return on_answer(packet);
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
    Request& request = requests_.at(answer.request);
    if (answer.verb == Verb::read &&
        world_.oracle.permits(request.ticket, {answer.extent.local, answer.extent.size}, true, "filled")) {
        std::ranges::copy(answer.bytes, answer.extent.local);
    }
    request.previous = is_atomic(answer.verb) ? answer.value : 0;
    if (--request.pieces_left == 0) announce();
}

void Device::announce() const {
    if (on_news) on_news();
}

// ---- Its end

void Device::hang_up() {
    send({Kind::hang_up});
    on_news = nullptr;
    stopped_ = true;
}

void Device::stop() noexcept {
    on_news = nullptr;
    keys.on_link_stopped();
    if (std::exchange(stopped_, true)) return;
    for (Departure& departure : std::exchange(queue_, {})) {
        if (!departure.source.empty() || world_.dice.one_in(8)) break;
        cable_.carry(*this, std::move(departure.packet));
    }
    pieces_borrowed_ = 0;
    requests_.clear();
    // On verbs the sign of life is a socket of its own, which the data need not keep up with.
    const bool overtakes = world_.options().native && world_.dice.one_in(2);
    overtakes ? cable_.carry_ahead(*this, {Kind::hang_up}) : cable_.carry(*this, {Kind::hang_up});
}

void Device::kill() {
    serving_ = false;
    lose({Errc::peer_lost, "this worker was killed"});
    stop();
}

void Device::lose(Error error) {
    if (loss_) return;
    loss_ = std::move(error);
    announce();
}

std::optional<Error> Device::loss() const {
    const bool oldest_was_refused = !requests_.empty() && requests_.begin()->first == refused_request_;
    return loss_ && oldest_was_refused ? loss_->with(Errc::revoked) : loss_;
}

}  // namespace belay::detail::sim
