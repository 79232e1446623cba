#pragma once

#include <belay/error.hpp>
#include <belay/options.hpp>

#include "base/fork.hpp"
#include "memory/region.hpp"

#include <ucp/api/ucp.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace belay::detail::ucx {

/// What UCX may add to a packet, in a segment of TCP or of a device.
constexpr std::size_t room_for_headers = 128;

/// Whether the UCX that is loaded came before 1.MINOR.
bool is_older_than(unsigned wanted_minor);

/// Returns and forgets the last warning or error that UCX would have printed on this thread.
std::string take_warning();

Error ucx_failure(std::string_view action, ucs_status_t status);

inline void check(ucs_status_t status, std::string_view action) {
    if (status != UCS_OK) ucx_failure(action, status).raise();
}

/// Counts as a user of UCX's async thread, which serves all its workers and open devices. A child that is
/// forked while that thread runs loses it, and shares its epoll set with the parent. In such a child, the
/// constructor throws `unsupported`.
class AsyncThreadUser : Immovable {
public:
    AsyncThreadUser();
    ~AsyncThreadUser();

private:
    ForkGuard fork_guard_;
};

/// A thread-safe UCP context that is confined to some network devices.
class Context : public std::enable_shared_from_this<Context>, Immovable {
public:
    struct Unmap {
        void operator()(ucp_mem_h memory) const noexcept;
        std::shared_ptr<Context> context;
    };
    using Memory = std::unique_ptr<ucp_mem, Unmap>;

    struct Settings {
        std::string devices;  ///< A list, as for UCX_NET_DEVICES.
        std::optional<unsigned> gid_index;
        bool ipv6;
        bool one_sided;
        std::size_t tcp_message_size;  ///< Over TCP, messages up to this size are sent without a copy.
        Duration longest_outage;       ///< A device goes on trying for this long.

        auto operator<=>(const Settings&) const = default;
    };

    /// Throws if UCX cannot use the devices, or refuses one of `options.settings`.
    Context(const Settings& settings, const UcxOptions& options);
    struct ForPlainPeers {};
    /// Has every feature that a peer may use. If `options` names no devices, UCX chooses them.
    Context(ForPlainPeers /*tag*/, const UcxOptions& options);
    ~Context();

    ucp_context_h get() const noexcept { return context_; }
    /// Returns the devices if they are all RDMA ports, and otherwise none.
    const std::vector<std::string>& rdma_ports() const noexcept { return rdma_ports_; }
    bool has_one_sided() const noexcept { return has_one_sided_; }

    /// Errors: out_of_memory, device_error; unsupported for memory that cannot be pinned.
    Memory map(MemoryRange memory, unsigned protection);
    /// If UCX refuses, this returns false and `memory` keeps the registration, for another try.
    [[nodiscard]] static bool try_unmap(Memory& memory) noexcept;
    /// Registers `region` for local use, once. Returns null if UCX needs no registration, or cannot make one.
    ucp_mem_h registration_of(Region& region);
    /// Whether `warning` mentions a setting that the user gave.
    bool names_users_setting(std::string_view warning) const noexcept;

private:
    void start(const std::map<std::string, std::string>& settings, std::uint64_t features,
               const UcxOptions& options);

    std::vector<std::string> users_settings_;
    std::vector<std::string> rdma_ports_;
    bool has_one_sided_;
    std::optional<AsyncThreadUser> async_thread_;
    ucp_context_h context_ = nullptr;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail::ucx
