// The module's entry: a context for each interface that handshakes use.
#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "transport/ucx/ucx_carrier.hpp"

#include <map>
#include <mutex>

namespace belay::detail::ucx {

namespace {

// UCX does not survive running out of descriptors, and does not say why.
constexpr std::size_t descriptors_per_connection = 16;

/// A worker's contexts. Any thread may use them.
class Contexts {
public:
    explicit Contexts(const Options& options)
        : options_(options.ucx),
          one_sided_(options.path != Path::checked),
          peer_timeout_(options.peer_timeout) {}

    std::shared_ptr<Context> at(const SocketAddress& local) {
        const std::lock_guard opening(opening_);
        require_spare_descriptors(descriptors_per_connection, "cannot start UCX");
        const Context::Settings settings = settings_for(local);
        if (const auto known = contexts_.find(settings); known != contexts_.end()) return known->second;
        auto context = std::make_shared<Context>(settings, options_);
        const std::lock_guard listing(listing_);
        return contexts_[settings] = std::move(context);
    }

    std::unique_ptr<Carrier> open_carrier(const SocketAddress& local) {
        const std::lock_guard opening(opening_);  // Or several would count the same spare descriptors.
        return make_carrier(at(local), local);
    }

    void collect_registrars(std::vector<Registrar>& registrars) {
        const std::lock_guard listing(listing_);
        for (const auto& entry : contexts_) {
            if (entry.second->rdma_ports().empty()) continue;
            registrars.emplace_back(
                [context = entry.second](Region& region) { context->registration_of(region); });
        }
    }

private:
    // Left to itself, UCX would take any interface, the external ones first.
    Context::Settings settings_for(const SocketAddress& local) const {
        const std::string interface = interface_with(local), port = rdma_port_of(interface);
        std::string devices = options_.devices;
        if (devices.empty()) devices = port.empty() ? interface : port;
        if (devices.empty()) raise(Errc::unsupported, "no interface has the address {}", local.host());
        return {.devices = devices,
                .gid_index = devices == port ? gid_index_of(local, port) : std::nullopt,
                .ipv6 = local.family() == AF_INET6,
                .one_sided = one_sided_,
                .tcp_message_size = Staging::socket_packet_size,
                .longest_outage = peer_timeout_};
    }

    const UcxOptions options_;
    const bool one_sided_;
    const Duration peer_timeout_;
    std::recursive_mutex opening_;
    std::mutex listing_;  // The loop takes this one, so it is never held for long.
    std::map<Context::Settings, std::shared_ptr<Context>> contexts_;  // A change needs both locks.
};

class UcxTransport final : public Transport {
public:
    explicit UcxTransport(Loop& loop) : loop_(loop), contexts_(std::make_shared<Contexts>(loop.options())) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        return make_carrier_setup(loop_,
                                  [contexts = contexts_, local] { return contexts->open_carrier(local); });
    }

    std::function<void()> opening_at(const SocketAddress& local) override {
        return [contexts = contexts_, local] { contexts->at(local); };
    }

    void check_listening(const SocketAddress& local) override {
        if (!local.is_wildcard()) contexts_->at(local);
    }

    void collect_registrars(std::vector<Registrar>& registrars) override {
        contexts_->collect_registrars(registrars);
    }

    void collect_likely_registrars(std::vector<Registrar>& registrars) override {
        for (const SocketAddress& local : rdma_addresses()) {
            registrars.emplace_back([contexts = contexts_, local](Region& region) {
                contexts->at(local)->registration_of(region);
            });
        }
    }

    std::string library_version() const override { return ucp_get_version_string(); }

private:
    Loop& loop_;
    std::shared_ptr<Contexts> contexts_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new UcxTransport(loop); }

}  // namespace belay::detail::ucx
