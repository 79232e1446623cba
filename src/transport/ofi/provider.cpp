#include "transport/ofi/provider.hpp"

#include "base/interfaces.hpp"
#include "base/signals.hpp"
#include "transport/carrier/carrier.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace belay::detail::ofi {

namespace {

constexpr std::uint32_t api_version = FI_VERSION(1, 17);
constexpr std::size_t smallest_packet = 4 * kibibyte;

bool among(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
}

std::string_view core_of(std::string_view provider) { return provider.substr(0, provider.find(';')); }

// libfabric reads its settings from the environment alone, and only once.
void apply(const std::map<std::string, std::string>& settings) {
    for (const auto& [name, value] : settings) {
        const std::string variable = name.starts_with("FI_") ? name : "FI_" + name;
        const char* present = std::getenv(variable.c_str());
        if ((present == nullptr || value != present) && setenv(variable.c_str(), value.c_str(), 1) != 0) {
            failure(Errc::invalid_argument, "Options::ofi.settings has a malformed name, \"{}\"", name)
                .raise();
        }
    }
}

// Whichever provider is wanted now, as it will be too late for the next.
void apply_defaults_for_devices() {
    if (std::error_code absent; !std::filesystem::is_empty("/sys/class/infiniband", absent) && !absent) {
        // The cache of verbs would open the whole pool to remote writes, under the key of any lease.
        setenv("FI_MR_CACHE_MAX_COUNT", "0", 0);
        // Without a shared receive queue, closing rxm reposts unread buffers to a queue pair that it has
        // freed.
        setenv("FI_OFI_RXM_USE_SRX", "1", 0);
        setenv("FI_OFI_RXM_MSG_RX_SIZE", "128", 0);
    }
    // EFA would reach a peer on this host through the shm provider, which cannot be fenced.
    if (fabric_only_provider() == "efa") setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 0);
}

Handle<fi_info> hints_for(const std::string& provider, const std::string& domain,
                          std::uint64_t capabilities) {
    Handle<fi_info> hints(fi_allocinfo());
    if (!hints) throw std::bad_alloc();
    hints->caps = capabilities;
    // All that OfiCarrier honours.
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_MSG_PREFIX | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->domain_attr->threading = FI_THREAD_SAFE;  // memory is registered and released on any thread
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->tx_attr->size = 2 * Staging::most_accesses;
    hints->rx_attr->size = 2 * Staging::receive_slots;
    hints->fabric_attr->prov_name = strdup(provider.c_str());
    if (!domain.empty()) hints->domain_attr->name = strdup(domain.c_str());
    return hints;
}

// Null if there is none. Left to itself, a provider that uses IP addresses would take an external interface.
Handle<fi_info> find(const std::string& provider, const SocketAddress& local, const std::string& domain) {
    const bool has_own_addresses = among(core_of(provider), {"efa", "cxi", "psm2", "psm3", "opx"});
    const std::string host = local.host();
    for (const std::uint64_t capabilities : {FI_MSG | FI_RMA | FI_ATOMIC, FI_MSG | FI_RMA}) {
        fi_info* found = nullptr;
        const Handle<fi_info> hints = hints_for(provider, domain, capabilities);
        const int status = has_own_addresses
                               ? fi_getinfo(api_version, nullptr, nullptr, 0, hints.get(), &found)
                               : fi_getinfo(api_version, host.c_str(), nullptr, FI_SOURCE | FI_NUMERICHOST,
                                            hints.get(), &found);
        if (status != 0) continue;
        const Handle<fi_info> all(found);
        for (const fi_info* info = found; info != nullptr; info = info->next) {
            // Asked for "tcp", libfabric may layer it; but a provider that is there as it is named is better.
            const bool layered_anyway =
                provider != info->fabric_attr->prov_name && !among(provider, {"verbs", "udp"});
            const bool in_domain =
                domain.empty() || domain == info->domain_attr->name;  // which some providers do not check
            if (!layered_anyway && in_domain && info->ep_attr->max_msg_size >= smallest_packet)
                return Handle<fi_info>(fi_dupinfo(info));
        }
    }
    return nullptr;
}

std::vector<std::string> candidates(const SocketAddress& local, const std::string& named) {
    if (among(core_of(named), {"shm", "sm2", "lnx"})) {
        failure(Errc::unsupported,
                "libfabric's {} provider checks no keys, goes on copying after its endpoint is closed, and "
                "leaves files behind; use shm://",
                named)
            .raise();
    }
    if (named == "tcp") return {"tcp", "tcp;ofi_rxm"};
    if (!named.empty()) return {named};
    // The first is called "net" in libfabric 1.17. The last takes some 80 MiB for each endpoint.
    std::vector<std::string> names{"tcp", "net", "tcp;ofi_rxm"};
    if (!rdma_port_of(interface_with(local)).empty()) names.insert(names.begin(), "verbs;ofi_rxm");
    if (const std::string special = fabric_only_provider(); !special.empty())
        names.insert(names.begin(), special);
    return names;
}

}  // namespace

Provider Provider::choose(const SocketAddress& local, const OfiOptions& options) {
    const KeepSignalHandlers handlers;
    apply(options.settings);
    apply_defaults_for_devices();
    for (const std::string& name : candidates(local, options.provider)) {
        if (const Handle<fi_info> info = find(name, local, options.domain)) return Provider(*info);
    }
    failure(Errc::unsupported,
            "libfabric has no provider{}{} at {}{}{} with reliable messages, and writes that complete on "
            "delivery",
            options.provider.empty() ? "" : " named ", options.provider, local.host(),
            options.domain.empty() ? "" : " in the domain ", options.domain)
        .raise();
}

Provider::Provider(const fi_info& info) : info_(fi_dupinfo(&info), Closer()) {
    if (!info_) throw std::bad_alloc();
    info_->tx_attr->op_flags = 0;  // only writes wait for delivery
}

bool Provider::in_hardware() const { return !among(core_of(name()), {"tcp", "net", "udp", "sockets"}); }

}  // namespace belay::detail::ofi
