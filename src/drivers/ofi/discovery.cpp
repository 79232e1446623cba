#include "drivers/ofi/discovery.hpp"

#include "base/interfaces.hpp"
#include "base/signals.hpp"

#include <cstring>

namespace belay::detail::ofi {

namespace {

Handle<fi_info> hints_for(const Query& query) {
    Handle<fi_info> hints(fi_allocinfo());
    if (!hints) throw std::bad_alloc();
    hints->caps = query.capabilities;
    // These are the modes that every user of the driver honours. None of them sends completion data.
    // FI_MSG_PREFIX is not among them: EFA takes it if it is offered, and then skips the start of every
    // write.
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    if ((query.capabilities & FI_HMEM) != 0) hints->domain_attr->mr_mode |= FI_MR_HMEM;
    hints->domain_attr->threading = query.threading;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->control_progress = query.control_progress;
    hints->ep_attr->type = FI_EP_RDM;
    const bool is_only_a_target = (query.capabilities & (FI_WRITE | FI_REMOTE_WRITE)) == FI_REMOTE_WRITE;
    if (!is_only_a_target) hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->tx_attr->size = query.send_queue_size;
    hints->rx_attr->size = query.receive_queue_size;
    if (!query.provider.empty()) hints->fabric_attr->prov_name = strdup(query.provider.c_str());
    return hints;
}

std::vector<std::string> candidates(const SocketAddress& local, const std::string& named) {
    if (!can_be_fenced(named)) {
        raise(Errc::unsupported,
              "libfabric's {} provider checks no keys, goes on copying after its endpoint is closed, and "
              "leaves files behind; use shm://",
              named);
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

// Where the verbs transport can serve, that is the way to GPU memory: rxm pays for it with every message.
std::vector<std::uint64_t> capabilities_to_try(std::string_view provider) {
    if (is_one_of(provider, {"efa", "cxi"})) return {FI_HMEM | FI_ATOMIC, FI_HMEM, FI_ATOMIC, 0};
    return {FI_ATOMIC, 0};
}

}  // namespace

bool can_be_fenced(std::string_view provider) { return !is_one_of(core_of(provider), {"shm", "sm2", "lnx"}); }

bool has_own_addresses(std::string_view provider) {
    return is_one_of(core_of(provider), {"efa", "cxi", "psm2", "psm3", "opx"});
}

std::vector<Provider> find_providers(const Query& query) {
    const auto or_null = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
    const auto matches = [](const std::string& wanted, const char* name) {
        return wanted.empty() || (name != nullptr && wanted == name);
    };
    // The library may have been replaced by an older one since its headers were read.
    const std::uint32_t api_version = std::min(query.api_version, fi_version());
    fi_info* first = nullptr;
    const int status = fi_getinfo(api_version, or_null(query.host), or_null(query.port),
                                  query.host.empty() ? 0 : FI_SOURCE, hints_for(query).get(), &first);
    if (status != -FI_ENODATA) check(status, "list its providers");
    const Handle<fi_info> list(first);

    std::vector<Provider> providers;
    // Some providers ignore the names in the hints, so the names are matched here.
    for (const fi_info* info = first; info != nullptr; info = info->next) {
        if (can_be_fenced(info->fabric_attr->prov_name) && matches(query.domain, info->domain_attr->name) &&
            matches(query.fabric, info->fabric_attr->name))
            providers.emplace_back(*info);
    }
    return providers;
}

Provider choose_provider(const SocketAddress& local, const OfiOptions& options, Query query,
                         std::size_t packet_size) {
    const KeepSignalHandlers handlers;
    query.domain = options.domain;
    for (const std::string& name : candidates(local, options.provider)) {
        query.provider = name;
        query.host = has_own_addresses(name) ? "" : local.host();
        for (const std::uint64_t capabilities : capabilities_to_try(name)) {
            query.capabilities = FI_MSG | FI_RMA | capabilities;
            for (const Provider& provider : find_providers(query)) {
                // libfabric may layer the provider that was named, which only verbs and udp need.
                const bool as_named = provider.name() == name || is_one_of(name, {"verbs", "udp"});
                if (as_named && !provider.is_efa_direct() &&
                    provider.info()->ep_attr->max_msg_size >= packet_size)
                    return provider;
            }
        }
    }
    raise(Errc::unsupported,
          "libfabric has no provider{}{} at {}{}{} with reliable messages, and writes that complete on "
          "delivery",
          options.provider.empty() ? "" : " named ", options.provider, local.host(),
          options.domain.empty() ? "" : " in the domain ", options.domain);
}

}  // namespace belay::detail::ofi
