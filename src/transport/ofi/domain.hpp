#pragma once

#include "memory/region.hpp"
#include "transport/ofi/provider.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

namespace belay::detail::ofi {

/// A provider, opened. Thread-safe.
class Domain : public std::enable_shared_from_this<Domain>, Pinned {
public:
    explicit Domain(Provider provider);

    const Provider& provider() const noexcept { return provider_; }
    fid_fabric* fabric() const noexcept { return fabric_.get(); }
    fid_domain* get() const noexcept { return domain_.get(); }

    /// `endpoint` is for providers that tie a registration to one.
    Handle<fid_mr> register_memory(Bytes memory, std::uint64_t access, fid_ep* endpoint) const;
    /// For local use, made once. Null where the provider needs none, or one for each endpoint.
    void* descriptor_of(Region& region);

private:
    Provider provider_;
    Handle<fid_fabric> fabric_;
    Handle<fid_domain> domain_;
};

}  // namespace belay::detail::ofi
