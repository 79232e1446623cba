// The module's entry: a provider for each address that handshakes use.
#include "base/interfaces.hpp"
#include "base/leak.hpp"
#include "drivers/ofi/discovery.hpp"
#include "drivers/ofi/environment.hpp"
#include "transport/ofi/shared_carrier.hpp"
#include "transport/ofi/sole_carrier.hpp"

#include <map>
#include <mutex>

namespace belay::detail::ofi {

namespace {

// When descriptors run out, libfabric does not say so, and may forget its providers.
constexpr std::size_t descriptors_per_connection = 16;
constexpr std::size_t smallest_packet = 4 * kibibyte;
// This is room for fifty links that have all that they can in flight.
constexpr std::size_t shared_send_queue_size = 4096, shared_receive_queue_size = 512;

// An endpoint of these costs tens of mebibytes, and is shared where no fence depends on closing it. Over
// verbs, rxm is not: a late write breaks every link between two endpoints, and connecting blocks them all.
bool shares_endpoints(const Provider& provider, Path path) {
    return provider.is_efa() || provider.is_slingshot() ||
           (provider.name() == "tcp;ofi_rxm" && path == Path::checked);
}

void close_or_leak(std::shared_ptr<SharedEndpoint> endpoint) {
    if (!endpoint->close()) leak_on_purpose(new std::shared_ptr(std::move(endpoint)));
}

/// A worker's providers. Any thread may use them.
class Choices {
public:
    // A device's domain is shared, so that the pool is registered once. In software, all that is in one
    // domain is progressed and woken together, so there each endpoint has its own.
    struct Choice {
        Provider provider;
        std::shared_ptr<Domain> shared;

        std::shared_ptr<Domain> domain() const {
            return shared ? shared : std::make_shared<Domain>(provider);
        }
    };

    explicit Choices(const Options& options) : options_(options.ofi), path_(options.path) {}

    const Choice& at(const SocketAddress& local) {
        const std::lock_guard opening(opening_);
        require_spare_descriptors(descriptors_per_connection, "cannot start libfabric");
        const std::string host = local.host();
        if (const auto known = choices_.find(host); known != choices_.end()) return known->second;
        const Provider provider = choose(local);
        Choice choice{provider, provider.in_hardware() ? std::make_shared<Domain>(provider) : nullptr};
        const std::lock_guard listing(listing_);
        return choices_.emplace(host, std::move(choice)).first->second;
    }

    std::unique_ptr<Carrier> open_carrier(Loop& loop, const SocketAddress& local) {
        const std::lock_guard opening(opening_);  // Or several would count the same spare descriptors.
        const Choice& choice = at(local);
        if (!shares_endpoints(choice.provider, path_)) return make_sole_carrier(choice.domain());

        // Closing takes long, so it waits for this thread.
        std::list<std::shared_ptr<SharedEndpoint>>& endpoints = endpoints_[&choice];
        for (std::shared_ptr<SharedEndpoint>& endpoint : endpoints) {
            if (endpoint->is_spent()) close_or_leak(std::move(endpoint));
        }
        endpoints.remove(nullptr);
        for (const std::shared_ptr<SharedEndpoint>& endpoint : endpoints) {
            if (std::unique_ptr<Carrier> carrier = make_shared_carrier(endpoint)) return carrier;
        }
        std::unique_ptr<Carrier> carrier = make_shared_carrier(endpoints.emplace_back(
            std::make_shared<SharedEndpoint>(loop, choice.domain(), choice.provider.in_hardware())));
        if (!carrier)
            raise(Errc::device_error, "an endpoint of {} failed as it was opened", choice.provider.name());
        return carrier;
    }

    /// Call this on the loop's thread, once no carrier is being opened.
    void close_endpoints() noexcept {
        for (auto& [choice, endpoints] : std::exchange(endpoints_, {})) {
            for (std::shared_ptr<SharedEndpoint>& endpoint : endpoints) close_or_leak(std::move(endpoint));
        }
    }

    void collect_registrars(std::vector<Registrar>& registrars) {
        const std::lock_guard listing(listing_);
        for (const auto& entry : choices_) {
            if (const std::shared_ptr<Domain>& domain = entry.second.shared)
                registrars.emplace_back([domain](Region& region) { domain->descriptor_of(region); });
        }
    }

private:
    Provider choose(const SocketAddress& local) const {
        Query query{.threading = FI_THREAD_SAFE,  // Memory is registered and released on any thread.
                    .send_queue_size = 2 * Staging::max_requests,
                    .receive_queue_size = 2 * Staging::receive_slots};
        Provider provider = choose_provider(local, options_, query, smallest_packet);
        if (!shares_endpoints(provider, path_)) return provider;

        // If the provider has no queue as long as we would like, zero takes the length that it prefers.
        const OfiOptions same{.provider = std::string(provider.name()),
                              .domain = provider.info()->domain_attr->name};
        query.receive_queue_size = shared_receive_queue_size;
        try {
            query.send_queue_size = shared_send_queue_size;
            return choose_provider(local, same, query, smallest_packet);
        } catch (const Exception&) {
            query.send_queue_size = query.receive_queue_size = 0;
            return choose_provider(local, same, query, smallest_packet);
        }
    }

    const OfiOptions options_;
    const Path path_;
    std::recursive_mutex opening_;
    std::mutex listing_;                     // The loop takes this one, so it is never held for long.
    std::map<std::string, Choice> choices_;  // By the handshake's address. A change needs both locks.
    std::map<const Choice*, std::list<std::shared_ptr<SharedEndpoint>>> endpoints_;
};

class OfiTransport final : public Transport {
public:
    explicit OfiTransport(Loop& loop) noexcept : loop_(loop) {}
    ~OfiTransport() override {
        if (choices_) choices_->close_endpoints();
    }

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        return make_carrier_setup(
            loop_, [all = choices(), &loop = loop_, local] { return all->open_carrier(loop, local); });
    }

    std::function<void()> opening_at(const SocketAddress& local) override {
        return [all = choices(), local] { all->at(local); };
    }

    void check_listening(const SocketAddress& local) override {
        if (!local.is_wildcard()) choices()->at(local);
    }

    void collect_registrars(std::vector<Registrar>& registrars) override {
        if (choices_) choices_->collect_registrars(registrars);
    }

    void collect_likely_registrars(std::vector<Registrar>& registrars) override {
        for (const SocketAddress& local : rdma_addresses()) {
            registrars.emplace_back([all = choices(), local](Region& region) {
                if (const std::shared_ptr<Domain>& domain = all->at(local).shared)
                    domain->descriptor_of(region);
            });
        }
    }

    std::string library_version() const override {
        return fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    }

private:
    // A malformed setting is the error of whatever first uses the transport.
    const std::shared_ptr<Choices>& choices() {
        if (choices_) return choices_;
        set_environment(loop_.options().ofi);
        return choices_ = std::make_shared<Choices>(loop_.options());
    }

    Loop& loop_;
    std::shared_ptr<Choices> choices_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new OfiTransport(loop); }

}  // namespace belay::detail::ofi
