#pragma once

#include <belay/options.hpp>

#include "base/socket.hpp"
#include "transport/ofi/handles.hpp"

#include <string>

namespace belay::detail::ofi {

/// One of libfabric's providers, on one device, that can keep the contract.
class Provider {
public:
    /// The best that `options` allow at the handshake's address. Throws `unsupported`, with the reason.
    static Provider choose(const SocketAddress& local, const OfiOptions& options);

    fi_info* info() const noexcept { return info_.get(); }
    /// Such as "tcp;ofi_rxm".
    std::string name() const { return info_->fabric_attr->prov_name; }
    /// Whether an RDMA device moves the bytes.
    bool in_hardware() const;
    /// Whether it is libfabric's own TCP provider, which has no buffers between ours and the socket.
    bool is_plain_tcp() const { return name() == "tcp" || name() == "net"; }
    /// Whether it resends lost packets only when it is polled, so that it cannot be left to a descriptor.
    bool needs_polling() const { return name().ends_with("ofi_rxd"); }
    /// The one of libfabric 1.17 that is called "net" advertises atomics, and has none. Those of rxm are no
    /// better
    /// than checked ones, and it answers one that arrives as it closes through an endpoint that it has freed.
    bool offers_atomics() const {
        return (info_->caps & FI_ATOMIC) != 0 && name() != "net" && !name().ends_with("ofi_rxm");
    }
    /// Before libfabric 1.18, this one crashes if it is closed when a read has arrived in part.
    bool can_close_in_mid_read() const {
        return name() != "tcp;ofi_rxm" || fi_version() >= FI_VERSION(1, 18);
    }
    bool needs(int mr_mode) const noexcept { return (info_->domain_attr->mr_mode & mr_mode) != 0; }
    std::size_t message_prefix() const noexcept {
        return (info_->mode & FI_MSG_PREFIX) != 0 ? info_->ep_attr->msg_prefix_size : 0;
    }

private:
    explicit Provider(const fi_info& info);

    std::shared_ptr<fi_info> info_;
};

}  // namespace belay::detail::ofi
