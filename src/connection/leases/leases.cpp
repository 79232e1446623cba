#include "connection/leases/leases.hpp"

#include "connection/context.hpp"

namespace belay::detail {

void Leases::on_control(wire::Kind kind, ConstBytes head) {
    using wire::Kind, wire::parse;
    switch (kind) {
        case Kind::read: return responder.on_read(head);
        case Kind::atomic: return responder.on_atomic(parse<wire::Atomic>(head));
        case Kind::open: return responder.on_open(parse<wire::Open>(head));
        case Kind::request_region: return responder.on_request_region(parse<wire::RequestRegion>(head));
        case Kind::hand_back: return responder.on_hand_back(parse<wire::AboutLease>(head).lease);
        case Kind::notify_target: return responder.on_notify_target(parse<wire::AboutLease>(head).lease);
        case Kind::release: return lender.on_release(parse<wire::AboutLease>(head));
        case Kind::pages: return borrower.on_pages(head);
        case Kind::grant: {
            const auto grant = parse<wire::Grant>(head);
            if ((grant.flags & wire::Grant::offered) != 0) return borrower.on_offer(grant);
            return context_.replies.on_grant(grant);
        }
        default: wire::require(false, "there is no such kind of frame");
    }
}

void Leases::finish(const Error& error) noexcept {
    responder.clear();
    lender.end_all();
    lender.notification_window.close();
    lender.notifications.finish(error);
    lender.finish_returns(error);
    borrower.finish(error);
}

void Leases::discard_input(const Error& error) noexcept {
    borrower.offers.discard(error);
    lender.notifications.discard(error);
    lender.returned.discard(error);
}

}  // namespace belay::detail
