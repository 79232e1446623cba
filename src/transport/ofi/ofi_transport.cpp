// The module's entry: a provider for each address that handshakes use.
#include "drivers/ofi/discovery.hpp"
#include "transport/ofi/ofi_carrier.hpp"

#include <map>

namespace belay::detail::ofi {

namespace {

// When descriptors run out, libfabric does not say so, and may forget its providers.
constexpr std::size_t descriptors_per_connection = 16;
constexpr std::size_t smallest_packet = 4 * kibibyte;

class OfiTransport final : public Transport {
public:
    explicit OfiTransport(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        const Choice& choice = choice_for(local);
        return make_carrier_setup(
            loop_, make_carrier(choice.shared ? choice.shared : std::make_shared<Domain>(choice.provider)));
    }

    void check_listening(const SocketAddress& local) override {
        if (!local.is_wildcard()) choice_for(local);
    }

    void collect_registrars(std::vector<std::function<void(Region&)>>& registrars) override {
        for (const auto& [host, choice] : choices_) {
            if (choice.shared)
                registrars.emplace_back(
                    [domain = choice.shared](Region& region) { domain->descriptor_of(region); });
        }
    }

    std::string library_version() const override {
        return fmt::format("{}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
    }

private:
    // A device's domain is shared, so that the pool is registered once. In software, all that is in one
    // domain is progressed and woken together, so there each connection has its own.
    struct Choice {
        Provider provider;
        std::shared_ptr<Domain> shared;
    };

    const Choice& choice_for(const SocketAddress& local) {
        require_spare_descriptors(descriptors_per_connection, "cannot start libfabric");
        const std::string host = local.host();
        if (const auto known = choices_.find(host); known != choices_.end()) return known->second;
        const Query query{.threading = FI_THREAD_SAFE,  // Memory is registered and released on any thread.
                          .send_queue_size = 2 * Staging::max_requests,
                          .receive_queue_size = 2 * Staging::receive_slots};
        const Provider provider = choose_provider(local, loop_.options().ofi, query, smallest_packet);
        return choices_
            .emplace(host,
                     Choice{provider, provider.in_hardware() ? std::make_shared<Domain>(provider) : nullptr})
            .first->second;
    }

    Loop& loop_;
    std::map<std::string, Choice> choices_;  // The key is the handshake's address.
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new OfiTransport(loop); }

}  // namespace belay::detail::ofi
