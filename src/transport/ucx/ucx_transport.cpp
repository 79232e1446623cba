// The module's entry: a context for each interface that handshakes use.
#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "transport/ucx/ucx_carrier.hpp"

#include <map>

namespace belay::detail::ucx {

namespace {

// UCX does not survive running out of descriptors, and does not say why.
constexpr std::size_t descriptors_per_connection = 16;

class UcxTransport final : public Transport {
public:
    explicit UcxTransport(Loop& loop) noexcept : loop_(loop) {}

    std::unique_ptr<LinkSetup> begin(const SocketAddress& local) override {
        return make_carrier_setup(loop_, make_carrier(context_for(local)));
    }

    void check_listening(const SocketAddress& local) override {
        if (!local.is_wildcard()) context_for(local);
    }

    void collect_registrars(std::vector<std::function<void(Region&)>>& registrars) override {
        for (const auto& [host, context] : contexts_) {
            registrars.emplace_back(
                [context = context](Region& region) { context->registration_of(region); });
        }
    }

    std::string library_version() const override { return ucp_get_version_string(); }

private:
    std::shared_ptr<Context> context_for(const SocketAddress& local) {
        require_spare_descriptors(descriptors_per_connection, "cannot start UCX");
        const std::string host = local.host();
        if (const auto known = contexts_.find(host); known != contexts_.end()) return known->second;
        const Context::Settings settings{.devices = devices_for(local),
                                         .ipv6 = local.is_ipv6(),
                                         .one_sided = loop_.options().path != Path::checked,
                                         .tcp_message_size = Staging::socket_packet_size};
        return contexts_[host] = std::make_shared<Context>(settings, loop_.options().ucx);
    }

    // Left to itself, UCX would take any interface, the external ones first.
    std::string devices_for(const SocketAddress& local) const {
        if (!loop_.options().ucx.devices.empty()) return loop_.options().ucx.devices;
        const std::string interface = interface_with(local);
        if (interface.empty()) raise(Errc::unsupported, "no interface has the address {}", local.host());
        const std::string port = rdma_port_of(interface);
        return port.empty() ? interface : port;
    }

    Loop& loop_;
    std::map<std::string, std::shared_ptr<Context>> contexts_;  // The key is the handshake's address.
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API Transport* BELAY_MODULE_ENTRY(Loop& loop) { return new UcxTransport(loop); }

}  // namespace belay::detail::ucx
