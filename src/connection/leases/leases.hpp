#pragma once

#include "connection/leases/borrower.hpp"
#include "connection/leases/lender.hpp"
#include "connection/leases/responder.hpp"

namespace belay::detail {

/// A connection's leases in both directions.
class Leases {
public:
    /// `rail` makes and takes remote keys. It is null on a transport that has only the checked path.
    Leases(Context& context, Rail* rail, std::size_t credit)
        : lender(context, rail, credit),
          responder(context, lender),
          borrower(context, rail),
          context_(context) {}

    bool idle() const noexcept { return responder.idle() && borrower.idle() && lender.idle(); }
    void on_control(wire::Kind kind, ConstBytes head);
    /// Ends this end's leases, once nothing more will arrive. What has arrived can still be taken.
    void finish(const Error& error) noexcept;
    void discard_input(const Error& error) noexcept;

    Lender lender;
    Responder responder;
    Borrower borrower;

private:
    Context& context_;
};

}  // namespace belay::detail
