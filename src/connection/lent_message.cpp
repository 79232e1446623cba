#include "connection/lent_message.hpp"

#include "connection/session.hpp"

namespace belay::detail {

namespace {

// The release then says that the lease was never opened.
void decline(Session& session, const RemoteRegion& region) noexcept {
    remote_lease_of(region)->openers = 0;
    session.messages.receiver.on_declined();
}

void on_read(Session& session, const RemoteRegion& region, const Result<void>& result) {
    if (session.over() || !session.host().alive()) return;
    if (result || session.closed_here()) return session.messages.receiver.on_read();
    // The sender has taken the lease back, and so can finish neither this message nor any other.
    if (remote_lease_of(region)->ended()) return session.on_link_lost(result.error().with(Errc::peer_lost));
    decline(session, region);  // The pool could not be registered, which frames do not need.
}

}  // namespace

void read_lent_message(Session& session, const wire::Grant& grant) {
    Buffer contents = session.messages.receiver.on_lent(grant.size);
    const RemoteRegion region = session.leases.borrower.admit(grant)->handle();
    wire::require(region.access() == Access::read, "a lent message is malformed");
    if (session.closed_here()) return session.messages.receiver.on_read();
    if (!contents) return decline(session, region);
    session.transfers.read_message(std::move(contents), region)
        .then([session = Ref(&session), region](const Result<void>& result) {
            on_read(*session, region, result);
        });
}

}  // namespace belay::detail
