#pragma once

#include <belay/detail/export.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace belay::fabric {

/// Which libfabric endpoint to open. With neither an interface nor a bind address, it is on 127.0.0.1, or
/// on the first device of a provider that has no IP addresses, such as "efa" or "cxi".
struct EndpointOptions {
    /// As `fi_info -p` takes it, such as "tcp", "verbs;ofi_rxm" or "efa". Both ends must use the same.
    std::string provider = "tcp";
    /// libfabric's name for the domain: a network interface such as "eth0", or a device such as "mlx5_0".
    std::string interface{};
    /// A local IP address.
    std::string bind_address{};
    /// 0 takes a free one.
    std::uint16_t port = 0;
    /// Chooses among the fabrics of one provider, such as "efa" and "efa-direct". The latter is used
    /// only if it is named.
    std::string fabric{};
};

/// Somewhere that an endpoint can be opened, in the terms of EndpointOptions.
struct Domain {
    /// For EndpointOptions::provider.
    std::string provider;
    /// For EndpointOptions::interface.
    std::string interface;
    /// Empty if the provider's addresses are not IP addresses.
    std::string bind_address;
    /// For EndpointOptions::fabric.
    std::string fabric;

    /// Field by field.
    friend bool operator==(const Domain&, const Domain&) = default;
};

/// The domains of this machine that can serve transfers, in libfabric's order of preference.
/// Errors: unsupported if Belay was built without libfabric.
BELAY_API std::vector<Domain> domains();

}  // namespace belay::fabric
