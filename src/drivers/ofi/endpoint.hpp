#pragma once

#include <belay/duration.hpp>
#include <belay/result.hpp>

#include "drivers/ofi/domain.hpp"

#include <rdma/fi_rma.h>

#include <future>
#include <optional>
#include <vector>

namespace belay::detail::ofi {

/// What a provider may use until an operation completes (FI_CONTEXT2, FI_ASYNC_IOV).
struct WorkRequest {
    fi_context2 context{};  ///< This comes first, so that a completion's context is the request's address.
    iovec local{};
    void* descriptor = nullptr;
    fi_rma_iov remote{};
};

/// An enabled endpoint with its own address vector and completion queue, whose entries are `fi_cq_msg_entry`.
class Endpoint : Immovable {
public:
    struct Settings {
        std::size_t completion_queue_size;
        std::size_t expected_peers = 0;  ///< Zero leaves it to the provider.
        bool wants_descriptor = true;
    };

    /// `domain` must outlive the endpoint.
    Endpoint(const Domain& domain, const Settings& settings);

    /// Returns null once the endpoint is closed.
    fid_ep* get() const noexcept { return endpoint_.get(); }
    fid_cq* completion_queue() const noexcept { return queue_.get(); }
    /// Returns the completion queue's descriptor, or -1 if the queue has to be polled.
    int fd() const noexcept { return fd_; }
    /// Returns FI_SUCCESS if it is safe to sleep on fd().
    int try_wait() const noexcept;

    /// Returns the next error that the provider could blame on no operation.
    std::optional<Error> take_event() const;

    /// Whether the device performs these, with no help from the processor at either end.
    bool device_reads() const noexcept { return device_reads_; }
    bool device_writes() const noexcept { return device_writes_; }
    bool reaches_gpus() const noexcept { return reaches_gpus_; }

    const std::vector<std::byte>& address() const noexcept { return address_; }
    /// Errors: invalid_argument if `peer` is not an address of this provider.
    Result<fi_addr_t> insert_address(ConstBytes peer);
    void remove_address(fi_addr_t peer) noexcept { fi_av_remove(addresses_.get(), &peer, 1, 0); }

    /// Posts a read, or a write that completes on delivery, and returns libfabric's status.
    ssize_t post(WorkRequest& request, bool is_write, fi_addr_t peer) noexcept;

    /// Closing is the only thing that stops a transfer, and it gives no completions. If the provider refuses,
    /// this returns false: the endpoint may still touch memory, and the call can be repeated.
    ///
    /// EFA closes only once its peers have taken what was sent, which a stalled one never does. So another
    /// thread closes it, and this returns false if that takes longer than `patience`.
    [[nodiscard]] bool close(Duration patience) noexcept;
    /// Whether that thread is still in libfabric. If so, the endpoint and its domain must be leaked.
    bool is_closing() const noexcept { return closing_.valid(); }
    /// Gives up the handles without closing them.
    void leak() noexcept { leak_handles(endpoint_, queue_, events_, addresses_); }

private:
    void open_queue(const Settings& settings);
    bool device_performs(int efa_option) const noexcept;

    const Domain& domain_;
    Handle<fid_eq> events_;
    Handle<fid_cq> queue_;
    Handle<fid_av> addresses_;
    Handle<fid_ep> endpoint_;
    std::vector<std::byte> address_;
    int fd_ = -1;
    bool device_reads_ = false, device_writes_ = false, reaches_gpus_ = false;
    std::future<void> closing_;
};

}  // namespace belay::detail::ofi
