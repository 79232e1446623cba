// The module's entry, and its part of the handshake: each end makes a queue pair and tells the other.
#include "base/failure.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/verbs_link.hpp"

namespace belay::detail::verbs {

namespace {

// The processor does its work, and may be busy with something else.
constexpr Duration soft_roce_rail_timeout = std::chrono::milliseconds(250);

class VerbsSetup final : public LinkSetup {
public:
    /// `chosen_by` says what has led to the link's device.
    VerbsSetup(std::unique_ptr<VerbsLink> link, const char* chosen_by) noexcept
        : link_(std::move(link)), chosen_by_(chosen_by) {}

    void add_flush_word() { flush_word_ = &link_->add_flush_word(); }

    bool may_block() const noexcept override { return true; }
    // Version 1 has one endpoint, and ignores what follows it.
    Blob propose() override {
        const std::vector<Endpoint> endpoints = link_->endpoints();
        Blob proposal;
        append(proposal, std::as_bytes(std::span(endpoints)));
        if (flush_word_ != nullptr) append(proposal, to_blob(flush_word_->own()));
        return proposal;
    }
    void complete(ConstBytes answer) override {
        std::vector<Endpoint> endpoints{from_blob<Endpoint>(answer)};
        while ((answer = answer.subspan(sizeof(Endpoint))).size() >= sizeof(Endpoint))
            endpoints.push_back(from_blob<Endpoint>(answer));
        if (flush_word_ != nullptr) flush_word_->peers = from_blob<FlushWord::Place>(answer);
        mtu_ = link_->connect(endpoints);
    }
    void attach() override { link_->on_connected(); }
    Operation<void> reach_server(ConstBytes filler) override { return link_->probe(filler, mtu_); }

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        link_->adopt_socket(stream.release_socket(), liveness);
        return std::move(link_);
    }
    std::unique_ptr<Link> finish_rail() override { return std::move(link_); }
    std::string reason() const override {
        const std::size_t queue_pairs = link_->endpoints().size();
        return fmt::format("both ends have a device; here {} leads to {}, with an MTU of {}{}", chosen_by_,
                           link_->queue_pair().route().describe(), mtu_,
                           queue_pairs > 1 ? fmt::format(" and {} queue pairs", queue_pairs) : "");
    }

private:
    std::unique_ptr<VerbsLink> link_;
    const char* chosen_by_;
    FlushWord* flush_word_ = nullptr;
    std::size_t mtu_ = 0;
};

class VerbsTransport final : public Transport {
public:
    explicit VerbsTransport(Loop& loop) : device_set_(loop), options_(loop.options()) {}

    DeviceSet& device_set() noexcept { return device_set_; }

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        return begin_on(sole_route(local));
    }

    bool has_named_ports() override {
        if (!options_.verbs.devices.empty()) device_set_.named_ports(options_.verbs);
        return !options_.verbs.devices.empty();
    }

    std::unique_ptr<Ports> ports(const SocketAddress& local) override {
        const Route sole = sole_route(local);
        auto ports = std::make_unique<VerbsPorts>(*this, local);
        ports->named = {{sole.device->name(), sole.gid.port_num}};
        if (!options_.verbs.devices.empty()) ports->named = device_set_.named_ports(options_.verbs);
        if (ports->named.size() > max_rails) ports->named.resize(max_rails);
        for (const NamedPort& port : ports->named) {
            const std::optional<Route> route = route_through(port, local);
            if (route) device_set_.use(route->device);
            ports->list.push_back(Port::named(port.name(), route.has_value(), route ? route->subnet() : 0));
        }
        ports->rail_timeout = options_.verbs.rail_timeout.value_or(
            sole.device->is_soft_roce() ? soft_roce_rail_timeout : usual_rail_timeout);
        return ports;
    }

    void check_listening(const SocketAddress& local) override {
        const Route route = sole_route(local);
        if (local.is_wildcard() && options_.verbs.devices.empty()) return;  // Any device may serve.
        VerbsLink::settings_for(options_, route);
        ports(local);
    }

    void collect_registrars(std::vector<Registrar>& registrars) override {
        device_set_.collect_registrars(registrars);
    }
    void collect_likely_registrars(std::vector<Registrar>& registrars) override {
        device_set_.collect_likely_registrars(registrars, options_.verbs);
    }

private:
    struct VerbsPorts final : Ports {
        VerbsPorts(VerbsTransport& transport, const SocketAddress& local) noexcept
            : transport(transport), local(local) {}

        std::unique_ptr<LinkSetup> begin(std::size_t port) override {
            std::unique_ptr<VerbsSetup> setup = transport.begin_on(
                transport.device_set_.route_from(local, named[port].confine(transport.options_.verbs)));
            setup->add_flush_word();
            return setup;
        }

        VerbsTransport& transport;
        SocketAddress local;
        std::vector<NamedPort> named;
    };

    std::optional<Route> route_through(const NamedPort& port, const SocketAddress& local) try {
        return device_set_.route_from(local, port.confine(options_.verbs));
    } catch (const Exception&) {
        return std::nullopt;  // It may be up later.
    }

    // Of the ports that are named, a peer with one rail gets the one with the handshake's address, or the
    // first.
    Route sole_route(const SocketAddress& local) {
        if (options_.verbs.devices.empty()) return device_set_.route_from(local, options_.verbs);
        const std::vector<NamedPort> named = device_set_.named_ports(options_.verbs);
        if (named.empty()) raise(Errc::unsupported, "no RDMA device has an active port");
        std::optional<Route> chosen;
        for (const NamedPort& port : named) {
            const std::optional<Route> route = route_through(port, local);
            if (route && (!chosen || route->has(local))) chosen = route;
        }
        // With none, this says what is wrong with the first.
        return chosen ? *chosen : device_set_.route_from(local, named.front().confine(options_.verbs));
    }

    std::unique_ptr<VerbsSetup> begin_on(const Route& route) {
        QueuePairResources resources =
            device_set_.resources_for(route, VerbsLink::settings_for(options_, route));
        std::shared_ptr<SharedSlots> slots = slots_for(resources.completions);
        return std::make_unique<VerbsSetup>(
            std::make_unique<VerbsLink>(device_set_.loop(), std::move(resources), std::move(slots)),
            options_.verbs.devices.empty() ? "the handshake's address" : "Options::verbs.devices");
    }

    std::shared_ptr<SharedSlots> slots_for(const std::shared_ptr<CompletionQueue>& completions) {
        std::erase_if(slots_, [](const auto& entry) { return entry.second.expired(); });
        std::weak_ptr<SharedSlots>& known = slots_[completions.get()];
        std::shared_ptr<SharedSlots> slots = known.lock();
        if (!slots) known = slots = std::make_shared<SharedSlots>(completions);
        slots->make_room_for(static_cast<std::size_t>(slots.use_count()));
        return slots;
    }

    DeviceSet device_set_;
    const Options& options_;
    std::map<const CompletionQueue*, std::weak_ptr<SharedSlots>> slots_;
};

}  // namespace

DeviceSet& devices_of(Transport& transport) noexcept {
    return static_cast<VerbsTransport&>(transport).device_set();
}

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new VerbsTransport(loop); }

}  // namespace belay::detail::verbs
