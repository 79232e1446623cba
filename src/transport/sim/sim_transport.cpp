#include "transport/sim/sim_transport.hpp"

#include "base/failure.hpp"
#include "transport/sim/sim_link.hpp"
#include "transport/sim/sim_network.hpp"

namespace belay::detail::sim {

namespace {

Limits limits_for(const Node& node, const Router& router) {
    return Limits::draw(node.world(), router.rail(node.id(), 0).bytes_per_second > 0);
}

/// Its link takes over the handshake's cable.
class SimSetup : public LinkSetup {
public:
    /// Without a port, the cable stays on the network that carries handshakes.
    SimSetup(Node& node, Router& router, std::optional<std::size_t> port) noexcept
        : node_(node), router_(router), port_(port) {}

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        auto& simulated = static_cast<SimStream&>(stream);
        Device& device = simulated.device();
        std::unique_ptr<Link> link = make_link(node_.loop(), device, router_, limits_for(node_, router_));
        simulated.let_go();
        device.port = port_;
        router_.update(device.cable());
        device.peer_timeout = liveness.timeout;
        device.cable().watch_for_silence(device);
        return link;
    }
    std::string reason() const override { return "the worker is in a Simulation"; }

protected:
    Node& node_;
    Router& router_;
    std::optional<std::size_t> port_;
};

/// It has a cable of its own, between two ports.
class RailSetup final : public SimSetup {
public:
    RailSetup(Node& node, Router& router, std::size_t port, const Limits& limits) noexcept
        : SimSetup(node, router, port), limits_(limits) {}
    ~RailSetup() override {
        if (device_ != nullptr) device_->power_off();
    }

    Blob propose() override { return to_blob(Proposal{node_.id(), *port_}); }
    Blob answer(ConstBytes blob) override {
        const auto proposal = from_blob<Proposal>(blob);
        cable_ = router_.lay_cable(proposal.node, proposal.port, node_.id(), *port_);
        device_ = &cable_->server;
        return to_blob(cable_->number);
    }
    void complete(ConstBytes answer) override {
        cable_ = Ref(router_.find_cable(from_blob<std::uint64_t>(answer)));
        if (!cable_) raise(Errc::unsupported, "the peer's device has gone");
        device_ = &cable_->client;
    }
    Operation<void> reach_server(ConstBytes /*filler*/) override {
        device_->on_event = [this] {
            if (!device_->has_finished()) return;
            device_->complete_one();
            reached_.succeed();
        };
        device_->post_probe(&probe_);
        return reached_.wait(node_.loop());
    }

    std::unique_ptr<Link> finish_rail() override {
        Device& device = *std::exchange(device_, nullptr);
        device.on_event = nullptr;
        device.peer_timeout = node_.loop().options().peer_timeout;
        cable_->watch_for_silence(device);
        return make_link(node_.loop(), device, router_, limits_);
    }

private:
    struct Proposal {
        std::uint64_t node, port;
    };

    Limits limits_;
    Ref<Cable> cable_;
    Device* device_ = nullptr;
    Completion probe_;
    Signal<void> reached_;
};

class SimPorts final : public Ports {
public:
    SimPorts(Node& node, Router& router) : node_(node), router_(router), limits_(limits_for(node, router)) {
        for (std::size_t port = 0; port < router.rail_count(node.id()); ++port)
            list.push_back(Port::named(fmt::format("sim{}", port), is_active(port), 0));
    }

    std::unique_ptr<LinkSetup> begin(std::size_t port) override {
        if (!is_active(port)) raise(Errc::unsupported, "{} is down", list[port].name());
        return std::make_unique<RailSetup>(node_, router_, port, limits_);
    }

private:
    bool is_active(std::size_t port) const {
        return !node_.killed && router_.rail(node_.id(), port).state != SimulatedRail::State::down;
    }

    Node& node_;
    Router& router_;
    Limits limits_;
};

class SimTransport final : public Transport {
public:
    SimTransport(Node& node, Router& router) noexcept : node_(node), router_(router) {}

    // The link over a bond's socket comes from here too, so a worker with several rails keeps off them.
    std::unique_ptr<LinkSetup> begin(const SocketAddress& /*local*/) override {
        return std::make_unique<SimSetup>(node_, router_,
                                          has_named_ports() ? std::nullopt : std::optional<std::size_t>(0));
    }
    // A bond is made of rails, and devices that are not native have none.
    bool has_named_ports() override {
        return router_.names_rails(node_.id()) && node_.world().options().native;
    }
    std::unique_ptr<Ports> ports(const SocketAddress& /*local*/) override {
        return std::make_unique<SimPorts>(node_, router_);
    }

private:
    Node& node_;
    Router& router_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Node& node, Router& router) {
    return std::make_unique<SimTransport>(node, router);
}

}  // namespace belay::detail::sim
