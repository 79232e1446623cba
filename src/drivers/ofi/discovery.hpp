// Finds the providers that libfabric has.
#pragma once

#include <belay/options.hpp>

#include "base/socket.hpp"
#include "drivers/ofi/provider.hpp"

#include <vector>

namespace belay::detail::ofi {

/// Describes a reliable datagram endpoint. An empty name or a size of zero matches any.
struct Query {
    /// With anything older than 1.18, EFA's first devices leave their own RDMA unused.
    std::uint32_t api_version = FI_VERSION(1, 18);
    std::uint64_t capabilities = 0;
    fi_threading threading = FI_THREAD_SAFE;
    fi_progress control_progress = FI_PROGRESS_MANUAL;
    std::size_t send_queue_size = 0, receive_queue_size = 0;
    std::string provider{}, domain{}, fabric{};
    /// The local address. Without one, a provider that uses IP addresses takes an external interface.
    std::string host{}, port{};
};

/// False for the shared-memory providers, which check no keys and go on copying after an endpoint is closed.
bool can_be_fenced(std::string_view provider);

/// True for the providers whose addresses are not IP addresses. Given one, they find no device.
bool has_own_addresses(std::string_view provider);

/// Returns the matches that can be fenced, in libfabric's order of preference.
std::vector<Provider> find_providers(const Query& query);

/// Returns the best provider at `local` for messages of `packet_size` bytes and one-sided operations.
/// `query` gives the queue sizes. Errors: unsupported.
Provider choose_provider(const SocketAddress& local, const OfiOptions& options, Query query,
                         std::size_t packet_size);

}  // namespace belay::detail::ofi
