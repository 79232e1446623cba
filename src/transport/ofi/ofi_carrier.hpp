#pragma once

#include "drivers/ofi/endpoint.hpp"
#include "transport/carrier/carrier.hpp"

namespace belay::detail::ofi {

/// An operation that a provider has. A completion's context is its address.
struct Pending : WorkRequest {
    enum Kind { send, receive, withdrawn_receive, request };

    Pending& as(Kind new_kind, std::size_t new_index) noexcept {
        kind = new_kind;
        index = new_index;
        return *this;
    }

    Kind kind{};
    std::size_t index = 0;
    Handle<fid_mr> registration;  ///< Only for providers that tie a registration to an endpoint.
};

std::size_t packet_size_of(const Provider& provider);

/// Returns the error of a link whose operation ended with `status`.
Error lost_peer(ssize_t status);

/// The keys and requests of a carrier over libfabric, whether or not it shares its endpoint.
class OfiCarrier : public Carrier {
public:
    Blob address() const override { return endpoint_->address(); }
    std::unique_ptr<OpenWindow> open_window(MemoryRange memory, const Gpu* gpu, Access access) override;
    std::unique_ptr<detail::RemoteKey> import_key(const CarrierKey& key) override;

protected:
    explicit OfiCarrier(std::shared_ptr<Domain> domain);

    /// Call this first. It returns the registration of `slots`, if the provider needs one.
    [[nodiscard]] Handle<fid_mr> use(Endpoint& endpoint, Bytes slots);
    /// These two return libfabric's status.
    ssize_t post_send(Pending& pending, std::size_t slot, std::size_t size) noexcept;
    ssize_t post_request(Pending& pending, std::size_t index, const RailRequest& request);

    const std::shared_ptr<Domain> domain_;
    void* staging_descriptor_ = nullptr;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;
    /// Where these are false, the checked path serves instead.
    bool native_reads_ = true, native_writes_ = true;

private:
    void* descriptor_for(Pending& pending, const RailRequest& request);
    ssize_t post_atomic(Verb verb, Pending& pending) noexcept;

    Endpoint* endpoint_ = nullptr;
};

}  // namespace belay::detail::ofi
