#include "transport/sim/sim_link.hpp"

#include "transport/framing.hpp"
#include "transport/sim/sim_network.hpp"
#include "transport/sim/sim_rail.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

using Kind = Packet::Kind;

/// A Device's frames, as its worker sees them. Its limits come from the seed, and it never delivers all that
/// has arrived at once.
class SimLink final : public Link {
public:
    SimLink(Loop& loop, Device& device)
        : loop_(loop),
          cable_(&device.cable()),
          device_(device),
          world_(device.world()),
          random_(world_.random),
          depth_(random_.one_to(world_.options().queue_depth)),
          rail_(device, depth_, [this](std::uint32_t value) { send_immediate(value); }) {
        const std::size_t piece_size = world_.options().piece_size;
        limits_.max_payload = piece_size * random_.one_to(4);
        limits_.max_copied_payload = random_.one_in(4) ? limits_.max_payload : random_.below(piece_size);
    }
    ~SimLink() override { device_.power_off(); }

    void start(LinkEvents& events) override {
        events_ = &events;
        device_.on_event = [this] { loop_.schedule(job_); };
        loop_.schedule(job_);
    }

    void stop() noexcept override {
        device_.stop();
        events_ = nullptr;
        job_.unlink();
    }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        take_room();
        Packet frame{.kind = Kind::frame, .head = Blob(head.begin(), head.end()), .value = size_of(payload)};
        require(head.size() <= max_head_size && payload.size() <= max_pieces &&
                    frame.value <= limits_.max_payload,
                "a frame beyond its limits");
        if (frame.value > limits_.max_copied_payload) {
            device_.send(std::move(frame));
            device_.send_borrowed(payload);
            has_room_ = false;
            return;
        }
        for (const Piece& piece : payload)
            frame.bytes.insert(frame.bytes.end(), piece.data, piece.data + piece.size);
        device_.send(std::move(frame));
    }
    bool borrowing() const noexcept override { return device_.borrowing(); }
    void stop_borrowing() override { device_.stop_borrowing(); }

    Rail* rail() noexcept override { return world_.options().native ? &rail_ : nullptr; }

private:
    void send_immediate(std::uint32_t value) {
        take_room();
        device_.send({.kind = Kind::immediate, .value = value});
    }

    void require(bool kept, std::string_view what) {
        if (!kept) world_.report_violation("a link was given " + std::string(what));
    }

    void take_room() {
        require(has_room_ && events_ != nullptr, "a frame that it had no room for");
        has_room_ = ++frames_in_flight_ < depth_;
    }

    // Completions and input come in no order relative to each other.
    void deliver() {
        for (std::size_t count = random_.one_to(4); count > 0 && events_ != nullptr; --count) {
            if (device_.has_finished() && (device_.input.empty() || random_.one_in(2))) {
                rail_.complete_one();
            } else if (!device_.input.empty()) {
                const Packet packet = std::move(device_.input.front());
                device_.input.pop_front();
                deliver(packet);
            } else if (const std::optional<Error> loss = device_.loss()) {
                return events_->on_link_lost(*loss);
            }
        }
        if (events_ == nullptr) return;
        if (device_.has_finished() || !device_.input.empty() || device_.loss()) loop_.schedule(job_);
        has_room_ = frames_in_flight_ < depth_ && !device_.borrowing();
        events_->on_room();
    }

    void deliver(const Packet& packet) {
        if (packet.kind == Kind::room) {
            --frames_in_flight_;
            return;
        }
        if (packet.kind == Kind::payload) return place(packet.bytes);
        device_.send({Kind::room});
        if (packet.kind == Kind::immediate)
            return events_->on_immediate(static_cast<std::uint32_t>(packet.value));
        const bool whole = packet.bytes.size() == packet.value;
        if (whole && (packet.value == 0 || random_.one_in(2)))
            return events_->on_frame(packet.head, packet.bytes);
        events_->on_frame_head(packet.head, packet.value);
        payload_ticket_ = world_.oracle.any_hold();
        place(packet.bytes);
    }

    void place(ConstBytes bytes) {
        while (!bytes.empty() && events_ != nullptr) {
            Piece piece{};
            std::size_t size = bytes.size();
            if (events_->payload_destination({&piece, 1}) > 0) {
                size = std::min(size, piece.size);
                if (world_.oracle.permits(payload_ticket_, Bytes(piece.data, size), true, "received into"))
                    std::ranges::copy(bytes.first(size), piece.data);
            }
            bytes = bytes.subspan(size);
            events_->on_payload(size);
        }
    }

    Loop& loop_;
    Ref<Cable> cable_;
    Device& device_;
    World& world_;
    Random& random_;
    std::size_t depth_;
    SimRail rail_;
    Job job_{[this] { deliver(); }};
    LinkEvents* events_ = nullptr;
    std::size_t frames_in_flight_ = 0;
    Oracle::Ticket payload_ticket_;
};

class SimSetup final : public LinkSetup {
public:
    explicit SimSetup(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        auto& simulated = static_cast<SimStream&>(stream);
        Device& device = simulated.device();
        auto link = std::make_unique<SimLink>(loop_, device);
        simulated.let_go();
        device.peer_timeout = liveness.timeout;
        device.cable().watch_for_silence(device);
        return link;
    }
    std::string reason() const override { return "the worker is in a Simulation"; }

private:
    Loop& loop_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Node& node) {
    return std::make_unique<StatelessTransport<SimSetup>>(node.loop());
}

}  // namespace belay::detail::sim
