// The module's entry, and its part of the handshake: each end makes a queue pair and tells the other.
#include "base/failure.hpp"
#include "transport/transport.hpp"
#include "transport/verbs/verbs_link.hpp"

namespace belay::detail::verbs {

namespace {

class VerbsSetup final : public LinkSetup {
public:
    explicit VerbsSetup(std::unique_ptr<VerbsLink> link) noexcept : link_(std::move(link)) {}

    Blob propose() override { return to_blob(link_->queue_pair().endpoint()); }
    Blob answer(ConstBytes proposal) override {
        complete(proposal);
        return propose();
    }
    void complete(ConstBytes answer) override { mtu_ = link_->connect(from_blob<Endpoint>(answer)); }

    std::unique_ptr<Link> finish(Stream& stream, Duration peer_timeout) override {
        link_->adopt_lifeline(stream.release_socket(), peer_timeout);
        return std::move(link_);
    }
    std::string merit() const override {
        return fmt::format(
            "both ends have a device; here the handshake's address leads to {}, with an MTU of {}",
            link_->queue_pair().route().describe(), mtu_);
    }

private:
    std::unique_ptr<VerbsLink> link_;
    std::size_t mtu_ = 0;
};

class VerbsTransport final : public Transport {
public:
    explicit VerbsTransport(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        Route route = route_from(local);
        std::shared_ptr<CompletionQueue> completions = completion_queue_of(route.device);
        return std::make_unique<VerbsSetup>(
            std::make_unique<VerbsLink>(loop_, std::move(route), std::move(completions)));
    }

    void check_listening(const SocketAddress& local) override { route_from(local); }

    void collect_registrars(std::vector<std::function<void(Region&)>>& registrars) override {
        for (const std::shared_ptr<Device>& device : devices_in_use_) {
            registrars.emplace_back([device](Region& region) { device->registration_of(region); });
        }
    }

private:
    Route route_from(const SocketAddress& local) {
        if (devices_.empty()) devices_ = Device::open_all();
        Route route = find_route(devices_, local, loop_.options().verbs.device);
        if (!local.is_wildcard()) devices_in_use_.insert(route.device);
        return route;
    }

    // Connections share one until it is full, and it goes with the last of them.
    std::shared_ptr<CompletionQueue> completion_queue_of(const std::shared_ptr<Device>& device) {
        const std::size_t entries = VerbsLink::completions_for(loop_.options().verbs);
        std::erase_if(queues_, [](const auto& queue) { return queue.expired(); });
        for (const std::weak_ptr<CompletionQueue>& known : queues_) {
            std::shared_ptr<CompletionQueue> queue = known.lock();
            if (&queue->device() == device.get() && queue->has_room(entries)) return queue;
        }
        auto queue = std::make_shared<CompletionQueue>(loop_, device);
        if (!queue->has_room(entries)) {
            failure(Errc::unsupported, "the queues of Options::verbs are too deep for {}", device->name())
                .raise();
        }
        queues_.push_back(queue);
        return queue;
    }

    Loop& loop_;
    std::vector<std::shared_ptr<Device>> devices_;
    std::set<std::shared_ptr<Device>> devices_in_use_;
    std::vector<std::weak_ptr<CompletionQueue>> queues_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new VerbsTransport(loop); }

}  // namespace belay::detail::verbs
