// The module's entry: a provider for each address that handshakes use.
#include "base/interfaces.hpp"
#include "drivers/ofi/discovery.hpp"
#include "transport/ofi/ofi_carrier.hpp"

#include <map>
#include <mutex>

namespace belay::detail::ofi {

namespace {

// When descriptors run out, libfabric does not say so, and may forget its providers.
constexpr std::size_t descriptors_per_connection = 16;
constexpr std::size_t smallest_packet = 4 * kibibyte;

/// A worker's providers. Any thread may use them.
class Choices {
public:
    // A device's domain is shared, so that the pool is registered once. In software, all that is in one
    // domain is progressed and woken together, so there each connection has its own.
    struct Choice {
        Provider provider;
        std::shared_ptr<Domain> shared;
    };

    explicit Choices(OfiOptions options) : options_(std::move(options)) {}

    const Choice& at(const SocketAddress& local) {
        const std::lock_guard opening(opening_);
        require_spare_descriptors(descriptors_per_connection, "cannot start libfabric");
        const std::string host = local.host();
        if (const auto known = choices_.find(host); known != choices_.end()) return known->second;
        const Query query{.threading = FI_THREAD_SAFE,  // Memory is registered and released on any thread.
                          .send_queue_size = 2 * Staging::max_requests,
                          .receive_queue_size = 2 * Staging::receive_slots};
        const Provider provider = choose_provider(local, options_, query, smallest_packet);
        Choice choice{provider, provider.in_hardware() ? std::make_shared<Domain>(provider) : nullptr};
        const std::lock_guard listing(listing_);
        return choices_.emplace(host, std::move(choice)).first->second;
    }

    std::unique_ptr<Carrier> open_carrier(const SocketAddress& local) {
        const std::lock_guard opening(opening_);  // Or several would count the same spare descriptors.
        const Choice& choice = at(local);
        return make_carrier(choice.shared ? choice.shared : std::make_shared<Domain>(choice.provider));
    }

    void collect_registrars(std::vector<Registrar>& registrars) {
        const std::lock_guard listing(listing_);
        for (const auto& entry : choices_) {
            if (const std::shared_ptr<Domain>& domain = entry.second.shared)
                registrars.emplace_back([domain](Region& region) { domain->descriptor_of(region); });
        }
    }

private:
    const OfiOptions options_;
    std::recursive_mutex opening_;
    std::mutex listing_;                     // The loop takes this one, so it is never held for long.
    std::map<std::string, Choice> choices_;  // By the handshake's address. A change needs both locks.
};

class OfiTransport final : public Transport {
public:
    explicit OfiTransport(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        return make_carrier_setup(loop_, [all = choices(), local] { return all->open_carrier(local); });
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
    // The constructor may run on a thread that must not change the environment.
    const std::shared_ptr<Choices>& choices() {
        if (choices_) return choices_;
        set_environment(loop_.options().ofi);
        return choices_ = std::make_shared<Choices>(loop_.options().ofi);
    }

    Loop& loop_;
    std::shared_ptr<Choices> choices_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new OfiTransport(loop); }

}  // namespace belay::detail::ofi
