#include "transport/sim/cable.hpp"

#include "base/failure.hpp"

namespace belay::detail::sim {

Cable::Cable(World& world, NodeId client, NodeId server)
    : client(world, *this, client),
      server(world, *this, server),
      world_(world),
      wires_{{{this->server}, {this->client}}} {}

void Cable::carry(const Device& from, Packet packet) {
    Wire& wire = wire_from(from);
    const std::chrono::duration<double> on_wire(
        bytes_per_second > 0
            ? static_cast<double>(packet.head.size() + packet.bytes.size()) / bytes_per_second
            : 0);
    wire.free_at = after(std::max(wire.free_at, world_.now()), std::chrono::duration_cast<Duration>(on_wire));
    wire.packets.push_back({std::move(packet), after(wire.free_at, world_.any_delay())});
    await_arrival(wire);
}

void Cable::carry_ahead(const Device& from, Packet packet) {
    Wire& wire = wire_from(from);
    wire.packets.push_front({std::move(packet), world_.now()});
    await_arrival(wire);
}

void Cable::await_arrival(Wire& wire) {
    if (cut_ || wire.packets.empty() || std::exchange(wire.arrival_due, true)) return;
    world_.at(wire.packets.front().due, [this, &wire, alive = Ref(this)] {
        wire.arrival_due = false;
        if (cut_) return;
        Packet packet = std::move(wire.packets.front().packet);
        wire.packets.pop_front();
        world_.record((packet.head.size() << 32) + packet.bytes.size() + static_cast<unsigned>(packet.kind));
        // What a partition held back does not all arrive in one instant, with no worker getting in between.
        if (!wire.packets.empty() && wire.packets.front().due <= world_.now())
            wire.packets.front().due = after(world_.now(), world_.any_delay());
        wire.destination.on_arrival(std::move(packet));
        await_arrival(wire);
    });
}

void Cable::set_cut(bool cut) {
    if (std::exchange(cut_, cut) == cut) return;
    ++changes_;
    for (Wire& wire : wires_) {
        await_arrival(wire);
        watch_for_silence(wire.destination);
    }
}

void Cable::watch_for_silence(Device& device) {
    const Duration timeout = device.peer_timeout;
    if (!cut_ || timeout == Duration::max()) return;
    const Duration patience = timeout - Duration(world_.random.one_to((timeout.count() / 4) + 1));
    world_.at(after(world_.now(), patience), [this, &device, changes = changes_, alive = Ref(this)] {
        if (changes_ != changes) return;
        device.lose_path(failure(Errc::peer_lost,
                                 "its host has not answered within the peer_timeout of {} ms",
                                 device.peer_timeout / std::chrono::milliseconds(1)));
    });
}

}  // namespace belay::detail::sim
