#include "transport/sim/sim_link.hpp"

#include "transport/framing.hpp"
#include "transport/sim/sim_network.hpp"

#include <algorithm>

namespace belay::detail::sim {

namespace {

using Kind = Packet::Kind;

struct Target final : Import {
    explicit Target(std::uint64_t key) noexcept : key(key) {}
    bool has_atomics() const noexcept override { return true; }
    std::uint64_t key;
};

Error failed_registration() {
    return {Errc::out_of_memory,
            "the simulated device failed to register memory, by SimulationOptions::registration_failures"};
}

/// A Device, as its worker sees it. No two have the same limits, and none hands over all its news at once.
class SimLink final : public Link {
public:
    SimLink(Loop& loop, Device& device)
        : loop_(loop),
          cable_(&device.cable()),
          device_(device),
          world_(device.world()),
          dice_(world_.dice),
          depth_(dice_.one_to(world_.options().queue_depth)),
          job_([this] { deliver(); }) {
        const std::size_t piece_size = world_.options().piece_size;
        limits_.max_payload = piece_size * dice_.one_to(4);
        limits_.max_copied_payload = dice_.one_in(4) ? limits_.max_payload : dice_.below(piece_size);
        limits_.max_request_bytes = piece_size * dice_.one_to(4);
        limits_.max_request_extents = dice_.one_to(8);
        limits_.frames_overtake_posts = device.frames_overtake = dice_.one_in(3);
        limits_.has_immediates = !limits_.frames_overtake_posts;
    }
    ~SimLink() override { device_.stop(); }

    void start(LinkEvents& events) override {
        events_ = &events;
        device_.on_news = [this] { loop_.schedule(job_); };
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

    Result<std::unique_ptr<Exposure>> expose(Region& region, Bytes memory, Access access) override {
        if (!world_.options().native) return Link::expose(region, memory, access);
        if (registration_fails()) return failed_registration();
        return device_.keys.expose(memory, cable_);
    }
    std::unique_ptr<Import> import_key(const NativeKey& key, std::size_t /*size*/) override {
        return registration_fails() ? nullptr
                                    : std::make_unique<Target>(load_unaligned<std::uint64_t>(key.data()));
    }
    bool can_post() noexcept override { return device_.requests_pending() < depth_; }
    void make_usable(const NativeRequest& /*request*/) override {
        if (registration_fails()) failed_registration().raise();
    }
    Posted post(const NativeRequest& request) override {
        require(can_post() && request.extents.size() <= limits_.max_request_extents,
                "a request beyond its limits");
        device_.post(request, static_cast<const Target&>(*request.target).key);
        if (request.immediate) {
            take_room();
            device_.send({.kind = Kind::immediate, .value = *request.immediate});
        }
        return {Posted::pending};
    }

private:
    bool registration_fails() { return dice_.chance(world_.options().registration_failures); }

    void require(bool kept, std::string_view what) {
        if (!kept) world_.object("a link was given " + std::string(what));
    }

    void take_room() {
        require(has_room_ && events_ != nullptr, "a frame that it had no room for");
        has_room_ = ++frames_in_flight_ < depth_;
    }

    // Completions and input come in no order relative to each other.
    void deliver() {
        for (std::size_t count = dice_.one_to(4); count > 0 && events_ != nullptr; --count) {
            if (device_.has_finished() && (device_.input.empty() || dice_.one_in(2))) {
                events_->on_native_done(*device_.take_finished());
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
        if (whole && (packet.value == 0 || dice_.one_in(2)))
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
                if (world_.oracle.permits(payload_ticket_, {piece.data, size}, true, "received into")) {
                    std::ranges::copy(bytes.first(size), piece.data);
                }
            }
            bytes = bytes.subspan(size);
            events_->on_payload(size);
        }
    }

    Loop& loop_;
    Ref<Cable> cable_;
    Device& device_;
    World& world_;
    Dice& dice_;
    std::size_t depth_;
    Job job_;
    LinkEvents* events_ = nullptr;
    std::size_t frames_in_flight_ = 0;
    Oracle::Ticket payload_ticket_;
};

class SimSetup final : public LinkSetup {
public:
    explicit SimSetup(Loop& loop) noexcept : loop_(loop) {}

    Blob propose() override { return {}; }
    Blob answer(ConstBytes /*proposal*/) override { return {}; }
    void complete(ConstBytes /*answer*/) override {}
    std::unique_ptr<Link> finish(Stream& stream, Duration peer_timeout) override {
        auto& simulated = static_cast<SimStream&>(stream);
        Device& device = simulated.device();
        auto link = std::make_unique<SimLink>(loop_, device);
        simulated.let_go();
        device.peer_timeout = peer_timeout;
        device.cable().watch_for_silence(device);
        return link;
    }
    std::string reason() const override { return "the worker is in a Simulation"; }

private:
    Loop& loop_;
};

class SimTransport final : public Transport {
public:
    explicit SimTransport(Loop& loop) noexcept : loop_(loop) {}
    std::unique_ptr<LinkSetup> begin(const SocketAddress& /*local*/) override {
        return std::make_unique<SimSetup>(loop_);
    }

private:
    Loop& loop_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Node& node) { return std::make_unique<SimTransport>(node.loop()); }

}  // namespace belay::detail::sim
