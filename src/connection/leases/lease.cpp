// The public faces of an OwnedLease and a RemoteLease.
#include <belay/lease.hpp>

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "connection/leases/owned_lease.hpp"
#include "connection/leases/remote_lease.hpp"

namespace belay {

namespace {

using detail::owned_lease_of;

template <class T>
Operation<T> with_lease(const Lease& handle, Operation<T> (detail::OwnedLease::*call)()) {
    const detail::Ref<detail::OwnedLease> lease(owned_lease_of(handle));
    if (!lease) return detail::failed<T>(nullptr, detail::empty_handle("Lease"));
    detail::Host& host = lease->context().host();
    host.check_thread();
    if (host.inherited())
        return detail::failed<T>(nullptr,
                                 Error(Errc::invalid_argument, "the Lease belongs to the parent process"));
    Operation<T> operation = (*lease.*call)();
    host.release_owners();
    return operation;
}

}  // namespace

std::string_view to_string(Fence fence) noexcept {
    switch (fence) {
        case Fence::owner: return "owner";
        case Fence::gate: return "gate";
        case Fence::window: return "window";
        case Fence::registration: return "registration";
        case Fence::shared_key: return "shared key";
    }
    return "unknown";
}

Lease& Lease::operator=(Lease&& other) noexcept {
    Lease replaced(std::move(other));
    std::swap(state_, replaced.state_);
    return *this;
}

Lease::~Lease() {
    if (state_ && !owned_lease_of(*this)->context().host().inherited())
        owned_lease_of(*this)->on_handle_dropped();
}

Token Lease::token() const noexcept { return state_ ? owned_lease_of(*this)->token() : Token{}; }

bool Lease::native() const noexcept { return state_ && owned_lease_of(*this)->native(); }

Fence Lease::fence() const noexcept { return state_ ? owned_lease_of(*this)->fence() : Fence::owner; }

Operation<std::uint32_t> Lease::notification() {
    return with_lease(*this, &detail::OwnedLease::notification);
}

bool Lease::renew(Duration lifetime) {
    const detail::Ref<detail::OwnedLease> lease(owned_lease_of(*this));
    if (!lease) detail::empty_handle("Lease").raise();
    detail::Host& host = lease->context().host();
    host.check_thread();
    host.check_process();
    const bool renewed = lease->renew(lifetime);
    host.release_owners();
    return renewed;
}

Operation<void> Lease::revoke() { return with_lease(*this, &detail::OwnedLease::revoke); }

Operation<LeaseEnd> Lease::ended() { return with_lease(*this, &detail::OwnedLease::ended); }

Access RemoteRegion::access() const noexcept {
    return state_ ? detail::remote_lease_of(*this)->access() : Access::read;
}

RemoteRegion RemoteRegion::slice(std::size_t offset, std::size_t size) const {
    if (!state_) detail::empty_handle("RemoteRegion").raise();
    detail::check_bounds("RemoteRegion", offset, size, bytes_.size);
    return {state_, bytes_.offset + offset, size};
}

}  // namespace belay
