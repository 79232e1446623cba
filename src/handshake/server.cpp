// The server's side of the handshake answers proposals, and tells a client why it is turned away.
#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/wire.hpp"
#include "handshake/handshake.hpp"

#include <algorithm>

namespace belay::detail {

Task<Connection> Handshake::run_as_server() {
    Error refusal;
    try {
        co_await authenticate_client();
        co_await negotiate_transport();
        co_return finish();
    } catch (const Exception& exception) {
        refusal = exception.error();
    }
    co_await refuse(refusal);
    refusal.raise();
}

// The client proves itself first, so that a stranger gets nothing to try passwords against.
Task<> Handshake::authenticate_client() {
    const Blob theirs = co_await receive(Step::hello);
    const HelloTail tail = on_hello(theirs);
    const Descriptor* const socket = stream_->socket();
    relayed_ = socket != nullptr && is_relayed(*socket, tail.client);
    const Blob ours = has_tail(theirs) ? hello_with({wire::our_abilities, {}, relayed_}) : to_blob(ours_);
    co_await send(Step::hello, ours);
    check_secrets_agree();
    if (!options_.secret.empty()) {
        const Blob proof = co_await receive(Step::proof);
        if (!same_proof(proof, make_proof(options_.secret, Role::client, theirs, ours)))
            raise(Errc::unauthorized, "the two ends hold a different Options::secret");
        co_await send(Step::proof, make_proof(options_.secret, Role::server, theirs, ours));
    }
}

Task<> Handshake::negotiate_transport() {
    for (std::size_t round = 0; round <= transport_names.size(); ++round) {
        const HandshakeMessage message = co_await receive();
        if (message.step == Step::confirm && setup_) {
            rejections_ = printable(message.body);
            co_return;
        }
        if (message.step != Step::propose) break;
        reserve_slot();
        HandshakeMessage reply = answer(message.body);
        co_await send(reply.step, std::move(reply.body));
    }
    raise(Errc::protocol_error, "the client did not settle on a transport");
}

HandshakeMessage Handshake::answer(ConstBytes proposal) {
    const auto padded = from_blob<TransportName>(proposal);
    transport_.assign(padded.begin(), std::ranges::find(padded, '\0'));
    setup_.reset();
    if (!address_.transport.empty() && transport_ != address_.transport)
        return {Step::insist, text_blob(address_.transport)};
    if (address_.transport.empty() && !trusts_peer() && !engine_.transports.open_to_strangers(transport_)) {
        return {Step::decline, text_blob(fmt::format("from another host, the listener takes {0} only if its "
                                                     "address starts with {0}:// or it has a secret",
                                                     transport_))};
    }
    try {
        setup_ = engine_.transports.get(transport_).begin(stream_->local());
        return {Step::answer, setup_->answer(proposal.subspan(sizeof padded))};
    } catch (const Exception& exception) {
        setup_.reset();
        return {Step::decline, text_blob("the server says: " + cause_of(exception.error()))};
    }
}

}  // namespace belay::detail
