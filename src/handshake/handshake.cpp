#include "handshake/handshake.hpp"

#include "base/failure.hpp"
#include "connection/session.hpp"

#include <algorithm>

namespace belay::detail {

Handshake::Handshake(Engine& engine, Stream& stream, Address address)
    : engine_(engine),
      options_(engine.options()),
      talk_(stream),
      address_(std::move(address)),
      mine_{{},
            options_.secret.empty() ? 0U : 1U,
            largest_message(options_),
            initial_credit(options_),
            options_.peer_timeout.count()} {
    engine.fill_random(mine_.nonce);
}

Handshake::~Handshake() {
    if (has_place_) --engine_.places_promised;
}

void Handshake::take_place() {
    if (has_place_) return;
    const std::size_t taken =
        std::max(engine_.session_count(), engine_.connections_unaccepted) + engine_.places_promised;
    if (taken >= options_.max_connections) {
        failure(Errc::refused, "the worker is at its Options::max_connections of {}",
                options_.max_connections)
            .raise();
    }
    ++engine_.places_promised;
    has_place_ = true;
}

bool Handshake::trusts_peer() const {
    return !options_.secret.empty() || talk_.stream.peer().ip() == talk_.stream.local().ip();
}

void Handshake::check_secrets_agree() const {
    if ((theirs_.has_secret != 0) == (mine_.has_secret != 0)) return;
    failure(Errc::unauthorized, "{} has {} Options::secret, and this end has {}",
            talk_.stream.peer().to_string(), options_.secret.empty() ? "an" : "no",
            options_.secret.empty() ? "none" : "one")
        .raise();
}

std::string Handshake::reason() const {
    const char* named_by = "";
    if (!address_.transport.empty())
        named_by = address_.has_scheme ? "the address names it, and " : "BELAY_TRANSPORT names it, and ";
    return fmt::format("{}: {}{}{}", transport_, named_by, setup_->reason(), passed_over_);
}

Connection Handshake::finish() {
    const Duration peer_timeout = std::min(options_.peer_timeout, Duration(theirs_.peer_timeout_ns));
    std::string why = reason();  // while the setup still has its link
    std::unique_ptr<Link> link = setup_->finish(talk_.stream, peer_timeout);
    ConnectionInfo info{transport_, talk_.stream.peer().to_string(), link->devices(), std::move(why)};
    return Session::start(engine_, std::move(link), std::move(info),
                          {theirs_.max_message_size, theirs_.initial_credit});
}

}  // namespace belay::detail
