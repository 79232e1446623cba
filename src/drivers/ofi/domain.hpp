#pragma once

#include <belay/access.hpp>

#include "drivers/ofi/provider.hpp"
#include "memory/region.hpp"

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

namespace belay::detail::ofi {

/// What a peer needs to reach registered memory.
struct RemoteKey {
    std::uint64_t key;
    std::uint64_t base;  ///< The remote address of the first byte: its virtual address, or zero.
};

/// Returns libfabric's flags for a registration that gives peers `access`.
inline std::uint64_t remote_access(Access access) noexcept {
    return (access != Access::write ? FI_REMOTE_READ : 0) | (access != Access::read ? FI_REMOTE_WRITE : 0);
}

/// An open fabric and domain. It is as thread-safe as the Query that found its provider asked for.
class Domain : public std::enable_shared_from_this<Domain>, Immovable {
public:
    explicit Domain(Provider provider);

    const Provider& provider() const noexcept { return provider_; }
    fid_fabric* fabric() const noexcept { return fabric_.get(); }
    fid_domain* get() const noexcept { return domain_.get(); }

    /// Binds the registration to `endpoint` if the provider has FI_MR_ENDPOINT; it must then be closed before
    /// the endpoint. try_close() tells whether it closed. Errors: out_of_memory, device_error; unsupported
    /// for memory that cannot be pinned, and for any failure with the memory of `gpu`.
    Handle<fid_mr> register_memory(MemoryRange memory, std::uint64_t access, fid_ep* endpoint,
                                   const Gpu* gpu = nullptr) const;
    /// Whether a request needs a descriptor for its local memory.
    bool needs_registration(const Region& region) const noexcept {
        return region.gpu() != nullptr ? provider_.offers_gpu_memory() : provider_.needs(FI_MR_LOCAL);
    }
    /// Errors: unsupported if the key is longer than 64 bits.
    RemoteKey remote_key(fid_mr& registration, MemoryRange memory) const;
    /// Registers `region` for local use, once. Returns null if the provider needs no local registration, or
    /// needs one for each endpoint.
    void* descriptor_of(Region& region);

    /// Gives up the handles without closing them, for the sake of an endpoint that was leaked.
    void leak() noexcept { leak_handles(domain_, fabric_); }

private:
    Provider provider_;
    Handle<fid_fabric> fabric_;
    Handle<fid_domain> domain_;
};

}  // namespace belay::detail::ofi
