// The public faces of a Loan and a Borrowing.
#include <belay/lease.hpp>

#include "base/failure.hpp"
#include "connection/session.hpp"

namespace belay {

namespace {

using detail::loan_of;

template <class T>
Operation<T> with_loan(const Lease& lease, Operation<T> (detail::Loan::*call)()) {
    const detail::Ref<detail::Loan> loan(loan_of(lease));
    if (!loan) return detail::failed<T>(nullptr, Error(Errc::invalid_argument, "the Lease is empty"));
    detail::Host& host = loan->session().host();
    host.check_thread();
    Operation<T> operation = (*loan.*call)();
    host.release_owners();
    return operation;
}

}  // namespace

Lease& Lease::operator=(Lease&& other) noexcept {
    Lease replaced(std::move(other));
    std::swap(state_, replaced.state_);
    return *this;
}

Lease::~Lease() {
    if (state_) loan_of(*this)->on_handle_dropped();
}

Token Lease::token() const noexcept { return state_ ? loan_of(*this)->token() : Token{}; }

bool Lease::native() const noexcept { return state_ && loan_of(*this)->native(); }

Operation<std::uint32_t> Lease::notification() { return with_loan(*this, &detail::Loan::notification); }

Operation<void> Lease::revoke() { return with_loan(*this, &detail::Loan::revoke); }

Operation<LeaseEnd> Lease::ended() { return with_loan(*this, &detail::Loan::ended); }

Access RemoteRegion::access() const noexcept {
    return state_ ? detail::borrowing_of(*this)->access() : Access::read;
}

RemoteRegion RemoteRegion::slice(std::size_t offset, std::size_t size) const {
    if (!state_) detail::raise(Errc::invalid_argument, "the RemoteRegion is empty");
    detail::check_bounds("RemoteRegion", offset, size, bytes_.size);
    return {state_, bytes_.offset + offset, size};
}

}  // namespace belay
