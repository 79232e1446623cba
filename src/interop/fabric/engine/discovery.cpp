#include "interop/fabric/engine/discovery.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <array>
#include <cstring>
#include <set>

namespace belay::fabric::detail {

namespace {

// The older of the headers and the library, which may have been replaced since.
std::uint32_t api_version() {
    return std::min<std::uint32_t>(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), fi_version());
}

ofi::Handle<fi_info> hints_for(Role role, const std::string& provider) {
    ofi::Handle<fi_info> hints(fi_allocinfo());
    if (!hints) raise(Errc::out_of_memory, "libfabric cannot allocate its hints");
    hints->ep_attr->type = FI_EP_RDM;
    hints->caps = FI_RMA | (role == Role::initiator ? FI_READ | FI_WRITE : FI_REMOTE_READ | FI_REMOTE_WRITE);
    if (role == Role::initiator) hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    // What we can put up with. Nothing here sends completion data, so FI_RX_CQ_DATA costs nothing.
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    if (!provider.empty()) hints->fabric_attr->prov_name = strdup(provider.c_str());
    return hints;
}

// Null if nothing matches.
ofi::Handle<fi_info> query(const fi_info& hints, const char* node, const char* port) {
    fi_info* list = nullptr;
    const std::uint64_t flags = node != nullptr || port != nullptr ? FI_SOURCE : 0;
    const int status = fi_getinfo(api_version(), node, port, flags, &hints, &list);
    if (status != -FI_ENODATA) ofi::check(status, "list its providers");
    return ofi::Handle<fi_info>(list);
}

bool is_unsafe_provider(std::string_view provider) { return provider == "shm" || provider == "sm2"; }

Domain describe_domain(const fi_info& info) {
    const auto text = [](const char* name) { return std::string(name != nullptr ? name : ""); };
    std::array<char, NI_MAXHOST> host{};
    const bool is_ip = info.addr_format == FI_SOCKADDR || info.addr_format == FI_SOCKADDR_IN ||
                       info.addr_format == FI_SOCKADDR_IN6;
    if (is_ip && info.src_addr != nullptr) {
        getnameinfo(static_cast<const sockaddr*>(info.src_addr), static_cast<socklen_t>(info.src_addrlen),
                    host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    }
    return {text(info.fabric_attr->prov_name), text(info.domain_attr->name), host.data(),
            text(info.fabric_attr->name)};
}

Error no_such_endpoint(const EndpointOptions& options) {
    std::string wanted = fmt::format("provider \"{}\"", options.provider);
    if (!options.interface.empty()) wanted += fmt::format(", interface \"{}\"", options.interface);
    if (!options.bind_address.empty()) wanted += fmt::format(", address \"{}\"", options.bind_address);
    // The verbs provider tries the port as it is asked.
    if (options.port != 0) wanted += fmt::format(", port {}, which may be in use", options.port);
    if (!options.fabric.empty()) wanted += fmt::format(", fabric \"{}\"", options.fabric);
    std::set<std::string> offered;
    for (const Domain& domain : list_domains()) offered.insert(domain.provider + " on " + domain.interface);
    return failure(Errc::unsupported, "libfabric has no endpoint for transfers with {} (it offers: {})",
                   wanted, fmt::join(offered, ", "));
}

}  // namespace

std::vector<Domain> list_domains() {
    std::vector<Domain> domains;
    const ofi::Handle<fi_info> list = query(*hints_for(Role::initiator, ""), nullptr, nullptr);
    for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
        Domain domain = describe_domain(*info);
        if (is_unsafe_provider(domain.provider) || std::ranges::count(domains, domain) > 0) continue;
        domains.push_back(std::move(domain));
    }
    return domains;
}

ofi::Handle<fi_info> find_endpoint(const EndpointOptions& options, Role role) {
    if (options.provider.empty()) raise(Errc::invalid_argument, "EndpointOptions::provider is empty");
    if (options.port != 0 && options.bind_address.empty() && !options.interface.empty()) {
        raise(Errc::invalid_argument, "EndpointOptions::port needs a bind_address");
    }
    EndpointOptions wanted = options;
    // Left to itself, libfabric would take the first external interface.
    if (wanted.interface.empty() && wanted.bind_address.empty()) wanted.bind_address = "127.0.0.1";
    if (is_unsafe_provider(wanted.provider)) {
        raise(Errc::unsupported,
              "libfabric's shared-memory providers check no keys, and cannot be stopped mid-transfer");
    }

    const std::string port = std::to_string(wanted.port);
    const bool bound = !wanted.bind_address.empty();
    const ofi::Handle<fi_info> list =
        query(*hints_for(role, wanted.provider), bound ? wanted.bind_address.c_str() : nullptr,
              bound ? port.c_str() : nullptr);
    // Some providers ignore the names in the hints, so they are matched here.
    for (const fi_info* info = list.get(); info != nullptr; info = info->next) {
        const Domain domain = describe_domain(*info);
        if (is_unsafe_provider(domain.provider)) continue;
        if (!wanted.interface.empty() && domain.interface != wanted.interface) continue;
        if (!wanted.fabric.empty() && domain.fabric != wanted.fabric) continue;
        ofi::Handle<fi_info> copy(fi_dupinfo(info));
        if (!copy) raise(Errc::out_of_memory, "libfabric cannot copy an endpoint's description");
        return copy;
    }
    no_such_endpoint(wanted).raise();
}

}  // namespace belay::fabric::detail
