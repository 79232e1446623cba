// The module's entry, and its part of the handshake: each end makes a queue pair and tells the other.
#include "base/failure.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/verbs_link.hpp"

namespace belay::detail::verbs {

namespace {

class VerbsSetup final : public LinkSetup {
public:
    explicit VerbsSetup(std::unique_ptr<VerbsLink> link) noexcept : link_(std::move(link)) {}

    bool may_block() const noexcept override { return true; }
    // Version 1 has one endpoint, and ignores what follows it.
    Blob propose() override {
        const std::vector<Endpoint> endpoints = link_->endpoints();
        const ConstBytes bytes = std::as_bytes(std::span(endpoints));
        return {bytes.begin(), bytes.end()};
    }
    void complete(ConstBytes answer) override {
        std::vector<Endpoint> endpoints{from_blob<Endpoint>(answer)};
        while ((answer = answer.subspan(sizeof(Endpoint))).size() >= sizeof(Endpoint))
            endpoints.push_back(from_blob<Endpoint>(answer));
        mtu_ = link_->connect(endpoints);
    }
    void attach() override { link_->on_connected(); }
    Operation<void> reach_server(ConstBytes filler) override { return link_->probe(filler, mtu_); }

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        link_->adopt_socket(stream.release_socket(), liveness);
        return std::move(link_);
    }
    std::string reason() const override {
        const std::size_t queue_pairs = link_->endpoints().size();
        return fmt::format(
            "both ends have a device; here the handshake's address leads to {}, with an MTU of {}{}",
            link_->queue_pair().route().describe(), mtu_,
            queue_pairs > 1 ? fmt::format(" and {} queue pairs", queue_pairs) : "");
    }

private:
    std::unique_ptr<VerbsLink> link_;
    std::size_t mtu_ = 0;
};

class VerbsTransport final : public Transport {
public:
    explicit VerbsTransport(Loop& loop) : device_set_(loop), options_(loop.options()) {}

    DeviceSet& device_set() noexcept { return device_set_; }

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        const Route route = device_set_.route_from(local, options_.verbs);
        QueuePairResources resources =
            device_set_.resources_for(route, VerbsLink::settings_for(options_, route));
        std::shared_ptr<SharedSlots> slots = slots_for(resources.completions);
        return std::make_unique<VerbsSetup>(
            std::make_unique<VerbsLink>(device_set_.loop(), std::move(resources), std::move(slots)));
    }

    void check_listening(const SocketAddress& local) override {
        const Route route = device_set_.route_from(local, options_.verbs);
        if (local.is_wildcard()) return;  // Any device may serve.
        VerbsLink::settings_for(options_, route);
        device_set_.use(route.device);
    }

    void collect_registrars(std::vector<Registrar>& registrars) override {
        device_set_.collect_registrars(registrars);
    }
    void collect_likely_registrars(std::vector<Registrar>& registrars) override {
        device_set_.collect_likely_registrars(registrars, options_.verbs);
    }

private:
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
