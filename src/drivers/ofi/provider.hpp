#pragma once

#include "drivers/ofi/handles.hpp"

#include <algorithm>
#include <string_view>

namespace belay::detail::ofi {

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
}

inline bool is_socket_address(std::uint32_t format) {
    return format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6 ||
           format == FI_SOCKADDR_IB;
}

/// Returns the provider under any layers: "tcp" for "tcp;ofi_rxm".
inline std::string_view core_of(std::string_view provider) { return provider.substr(0, provider.find(';')); }

/// One of libfabric's providers on one device, and its quirks.
class Provider {
public:
    explicit Provider(const fi_info& info) : info_(fi_dupinfo(&info), Closer()) {
        if (!info_) throw std::bad_alloc();
        info_->tx_attr->op_flags = 0;  // Only writes wait for delivery, and each asks for it.
    }

    fi_info* info() const noexcept { return info_.get(); }
    std::string_view name() const noexcept { return info_->fabric_attr->prov_name; }
    bool needs(int mr_mode) const noexcept { return (info_->domain_attr->mr_mode & mr_mode) != 0; }

    /// Whether an RDMA device moves the bytes.
    bool in_hardware() const { return !is_one_of(core_of(name()), {"tcp", "net", "udp", "sockets"}); }
    /// libfabric's own TCP provider has no buffers between ours and the socket.
    bool is_plain_tcp() const { return is_one_of(name(), {"tcp", "net"}); }
    bool is_efa() const { return name() == "efa"; }
    /// EFA's bare fabric, which libfabric lists first. Its target must know the initiator's address.
    bool is_efa_direct() const {
        return is_efa() && std::string_view(info_->fabric_attr->name) == "efa-direct";
    }
    bool is_slingshot() const { return name() == "cxi"; }
    /// Nobody may sleep on the descriptor of these. rxd resends lost packets only when it is polled, and the
    /// descriptor that EFA has from libfabric 2.5 is not connected to the device.
    bool needs_polling() const { return name().ends_with("ofi_rxd") || is_efa(); }
    /// The descriptor of net is always readable, so only an edge-triggered wait can use it.
    bool descriptor_is_always_ready() const { return name() == "net"; }
    /// net advertises atomics and has none. Those of rxm are no better than checked ones, and rxm answers one
    /// that arrives as it closes through an endpoint that it has freed. Those of EFA need the owner's
    /// processor.
    bool offers_atomics() const {
        return (info_->caps & FI_ATOMIC) != 0 && name() != "net" && !is_efa() && !name().ends_with("ofi_rxm");
    }
    bool offers_gpu_memory() const { return (info_->caps & FI_HMEM) != 0; }
    /// Before libfabric 1.18, tcp;ofi_rxm crashes if it is closed when a read has arrived in part.
    bool can_close_in_mid_read() const {
        return name() != "tcp;ofi_rxm" || fi_version() >= FI_VERSION(1, 18);
    }

private:
    std::shared_ptr<fi_info> info_;
};

}  // namespace belay::detail::ofi
