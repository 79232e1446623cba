#include "transport/sim/sim_link.hpp"

#include "transport/framing.hpp"
#include "transport/sim/sim_rail.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

using Kind = Packet::Kind;

/// A Device's frames, as its worker sees them. It never delivers all that has arrived at once.
class SimLink final : public Link {
public:
    SimLink(Loop& loop, Device& device, const Router& router, const Limits& limits)
        : loop_(loop),
          cable_(&device.cable()),
          device_(device),
          world_(device.world()),
          random_(world_.random),
          depth_(limits.depth),
          rail_(device, router, limits, [this](std::uint32_t value) { send_immediate(value); }) {
        limits_ = limits.link;
        if (device.is_one_of_several) limits_.max_copied_payload = limits_.max_payload;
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

    void drain() override {
        while (events_ != nullptr && !device_.input.empty()) deliver_input();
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
        if (std::exchange(device_.port_went_down, false)) events_->on_port_down();
        for (std::size_t count = random_.one_to(4); count > 0 && events_ != nullptr; --count) {
            if (device_.has_finished() && (device_.input.empty() || random_.one_in(2))) {
                rail_.complete_one();
            } else if (!device_.input.empty()) {
                deliver_input();
            } else if (const std::optional<Error> loss = device_.loss()) {
                return device_.lost_only_path() ? events_->on_path_lost(*loss) : events_->on_link_lost(*loss);
            }
        }
        if (events_ == nullptr) return;
        if (device_.has_finished() || !device_.input.empty() || device_.loss()) loop_.schedule(job_);
        has_room_ = frames_in_flight_ < depth_ && !device_.borrowing();
        events_->on_room();
    }

    void deliver_input() {
        const Packet packet = std::move(device_.input.front());
        device_.input.pop_front();
        if (packet.kind == Kind::room) {
            --frames_in_flight_;
            return;
        }
        if (packet.kind == Kind::payload) return place(packet.bytes);
        device_.send({Kind::room});
        if (packet.kind == Kind::immediate)
            return events_->on_immediate(static_cast<std::uint32_t>(packet.value));
        const bool whole = packet.bytes.size() == packet.value;
        if (whole && (packet.value == 0 || device_.is_one_of_several || random_.one_in(2)))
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
                    copy_into(piece.data, bytes.first(size));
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

}  // namespace

std::unique_ptr<Link> make_link(Loop& loop, Device& device, const Router& router, const Limits& limits) {
    return std::make_unique<SimLink>(loop, device, router, limits);
}

}  // namespace belay::detail::sim
