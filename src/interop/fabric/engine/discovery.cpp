#include "interop/fabric/engine/module.hpp"

#include <fmt/format.h>
#include <netdb.h>

#include <array>
#include <functional>
#include <set>

namespace belay::fabric::detail {

namespace {

ofi::Query query_for(Role role) {
    return {.api_version = std::max<std::uint32_t>(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION),
                                                   ofi::Query().api_version),
            .capabilities =
                FI_RMA | (role == Role::initiator ? FI_READ | FI_WRITE : FI_REMOTE_READ | FI_REMOTE_WRITE),
            .threading = FI_THREAD_DOMAIN,
            .control_progress = FI_PROGRESS_UNSPEC};
}

Domain describe_domain(const fi_info& info) {
    const auto text = [](const char* name) { return std::string(name != nullptr ? name : ""); };
    std::array<char, NI_MAXHOST> host{};
    if (ofi::is_socket_address(info.addr_format) && info.src_addr != nullptr) {
        getnameinfo(static_cast<const sockaddr*>(info.src_addr), static_cast<socklen_t>(info.src_addrlen),
                    host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
    }
    return {text(info.fabric_attr->prov_name), text(info.domain_attr->name), host.data(),
            text(info.fabric_attr->name)};
}

Error no_such_endpoint(const ofi::Query& query) {
    std::string wanted = fmt::format("provider \"{}\"", query.provider);
    if (!query.domain.empty()) wanted += fmt::format(", interface \"{}\"", query.domain);
    if (!query.host.empty()) wanted += fmt::format(", address \"{}\"", query.host);
    // The verbs provider binds the port during the query, so a port in use looks like no provider.
    if (!query.host.empty() && query.port != "0")
        wanted += fmt::format(", port {}, which may be in use", query.port);
    if (!query.fabric.empty()) wanted += fmt::format(", fabric \"{}\"", query.fabric);
    std::set<std::string> offered;
    for (const Domain& domain : list_domains()) offered.insert(domain.provider + " on " + domain.interface);
    return failure(Errc::unsupported, "libfabric has no endpoint for transfers with {} (it offers: {})",
                   wanted, fmt::join(offered, ", "));
}

}  // namespace

std::vector<Domain> list_domains() {
    std::vector<Domain> domains;
    for (const ofi::Provider& provider : ofi::find_providers(query_for(Role::initiator))) {
        Domain domain = describe_domain(*provider.info());
        if (std::ranges::count(domains, domain) == 0) domains.push_back(std::move(domain));
    }
    return domains;
}

ofi::Provider find_provider(const EndpointOptions& options, Role role) {
    if (options.provider.empty()) raise(Errc::invalid_argument, "EndpointOptions::provider is empty");
    if (options.port != 0 && options.bind_address.empty() && !options.interface.empty())
        raise(Errc::invalid_argument, "EndpointOptions::port needs a bind_address");
    if (options.port != 0 && ofi::has_own_addresses(options.provider))
        raise(Errc::invalid_argument, "EndpointOptions::port is set, and {} has no ports", options.provider);
    if (!ofi::can_be_fenced(options.provider)) {
        raise(Errc::unsupported,
              "libfabric's shared-memory providers check no keys, and cannot be stopped mid-transfer");
    }

    ofi::Query query = query_for(role);
    query.provider = options.provider;
    query.domain = options.interface;
    query.fabric = options.fabric;
    query.host = options.bind_address;
    // Left to itself, libfabric would take the first external interface.
    if (query.domain.empty() && query.host.empty() && !ofi::has_own_addresses(options.provider))
        query.host = "127.0.0.1";
    if (!query.host.empty()) query.port = std::to_string(options.port);
    std::vector<ofi::Provider> providers = ofi::find_providers(query);
    // A client that names no fabric, and offers no modes, gets the other one.
    if (options.fabric.empty()) std::erase_if(providers, std::mem_fn(&ofi::Provider::is_efa_direct));
    if (providers.empty()) no_such_endpoint(query).raise();
    return providers.front();
}

}  // namespace belay::fabric::detail
