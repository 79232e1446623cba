#pragma once

#include "base/socket.hpp"
#include "drivers/ucx/context.hpp"

namespace belay::detail::ucx {

/// A UCP worker, for one thread at a time. Destroying it is the only fence: a forced close of an endpoint
/// finishes before the endpoint's operations do, and lets a peer's put land afterwards.
class Worker : Immovable {
public:
    /// Over TCP, it listens at `local` if its interface has that address.
    Worker(std::shared_ptr<Context> context, const SocketAddress& local);

    ucp_worker_h get() const noexcept { return worker_.get(); }
    int fd() const noexcept { return fd_; }
    std::vector<std::byte> address() const;
    /// Makes an endpoint to the worker at `address`. It is destroyed with this worker. On RoCE, the call
    /// blocks while the kernel looks for the peer's hardware address. Errors: unsupported.
    ucp_ep_h connect(ConstBytes address, ucp_err_handler_t on_error);

private:
    struct Destroy {
        void operator()(ucp_worker_h worker) const noexcept {
            if (!fork_guard.inherited()) ucp_worker_destroy(worker);
        }
        ForkGuard fork_guard;
    };

    std::shared_ptr<Context> context_;
    AsyncThreadUser async_thread_;
    std::unique_ptr<ucp_worker, Destroy> worker_{nullptr, Destroy{}};
    int fd_ = -1;
};

}  // namespace belay::detail::ucx
