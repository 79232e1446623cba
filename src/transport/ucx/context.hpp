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

/// The last warning or error that UCX would have printed on this thread.
std::string take_complaint();

Error ucx_failure(std::string_view action, ucs_status_t status);

inline void check(ucs_status_t status, std::string_view action) {
    if (status != UCS_OK) ucx_failure(action, status).raise();
}

/// UCX has one thread for all its workers and open devices. A child that is forked while that runs has lost
/// it, and shares its epoll set with the parent: there, making one of these throws `unsupported`.
class ThreadUse : Pinned {
public:
    ThreadUse();
    ~ThreadUse();

private:
    ForkGuard fork_guard_;
};

/// UCX, confined to some network devices. Thread-safe.
class Context : public std::enable_shared_from_this<Context>, Pinned {
public:
    struct Unmap {
        void operator()(ucp_mem_h memory) const noexcept;
        std::shared_ptr<Context> context;
    };
    using Memory = std::unique_ptr<ucp_mem, Unmap>;

    /// `devices` is a list, as for UCX_NET_DEVICES. Throws if UCX cannot use them.
    Context(const std::string& devices, bool ipv6, const Options& options);
    ~Context();

    ucp_context_h get() const noexcept { return context_; }
    /// Empty unless those are all RDMA ports.
    const std::vector<std::string>& rdma_ports() const noexcept { return rdma_ports_; }
    bool has_one_sided() const noexcept { return has_one_sided_; }

    /// UCX asks a device for every access, whatever it is told, and the kernel refuses that for read-only
    /// pages.
    bool can_register(const Region& region) const noexcept {
        return rdma_ports_.empty() || region.writable();
    }
    Memory map(Bytes memory, unsigned protection);
    /// For local use. Null where UCX needs none.
    ucp_mem_h registration_of(Region& region);

private:
    std::vector<std::string> rdma_ports_;
    bool has_one_sided_;
    std::optional<ThreadUse> thread_use_;
    ucp_context_h context_ = nullptr;
    ForkGuard fork_guard_;
};

}  // namespace belay::detail::ucx
