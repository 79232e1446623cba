// The server's side of the handshake answers proposals, and tells a client why it is turned away.
#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/wire.hpp"
#include "handshake/handshake.hpp"

#include <algorithm>

namespace belay::detail {

Task<Connection> Handshake::run_as_server(std::shared_ptr<const Screen> screen) {
    Error refusal;
    try {
        co_await authenticate_client();
        HandshakeMessage message = co_await receive();
        if (message.step == Step::greeting && (abilities_ & wire::greetings) != 0) {
            if (message.body.size() > max_greeting_size)
                raise(Errc::protocol_error, "the client's greeting is too long");
            greeting_.assign(reinterpret_cast<const char*>(message.body.data()), message.body.size());
            message = co_await receive();
        }
        if (screen) co_await screen_client(*screen);
        co_await negotiate_transport(std::move(message));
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

Task<> Handshake::screen_client(const Screen& screen) {
    const Applicant applicant{peer_, greeting_};
    Result<void> verdict;
    try {
        verdict = co_await screen(applicant);
    } catch (...) {
        // What was thrown is not meant for a stranger to read.
        report_unhandled(engine_, std::current_exception());
        verdict = Error(Errc::refused, "the listener's Screen threw");
    }
    if (verdict) co_return;
    const Errc code = verdict.error().code() == Errc::unauthorized ? Errc::unauthorized : Errc::refused;
    const std::string cause = cause_of(verdict.error());
    raise(code, "{}", cause.empty() ? "the listener's Screen has rejected this client" : cause);
}

Task<> Handshake::negotiate_transport(HandshakeMessage message) {
    for (std::size_t round = 0; round <= transport_names.size(); ++round) {
        if (round > 0) message = co_await receive();
        if (message.step == Step::confirm && setup_) {
            rejections_ = printable(message.body);
            co_return;
        }
        if (message.step != Step::propose) break;
        reserve_slot();
        HandshakeMessage reply = co_await answer(message.body);
        co_await send(reply.step, std::move(reply.body));
    }
    raise(Errc::protocol_error, "the client did not settle on a transport");
}

Task<HandshakeMessage> Handshake::answer(Blob proposal) {
    const auto padded = from_blob<TransportName>(proposal);
    proposal.erase(proposal.begin(), proposal.begin() + sizeof padded);
    transport_.assign(padded.begin(), std::ranges::find(padded, '\0'));
    setup_.reset();
    if (!address_.transport.empty() && transport_ != address_.transport)
        co_return HandshakeMessage{Step::insist, text_blob(address_.transport)};
    if (address_.transport.empty() && !trusts_peer() && !engine_.transports.open_to_strangers(transport_)) {
        co_return HandshakeMessage{
            Step::decline, text_blob(fmt::format("from another host, the listener takes {0} only if its "
                                                 "address starts with {0}:// or it has a secret",
                                                 transport_))};
    }
    try {
        co_await begin_setup();
        const SetupStep step = [](LinkSetup& setup, ConstBytes input) { return setup.answer(input); };
        Blob body = co_await take(step, std::move(proposal));
        setup_->attach();
        co_return HandshakeMessage{Step::answer, std::move(body)};
    } catch (const Exception& exception) {
        setup_.reset();
        co_return HandshakeMessage{Step::decline,
                                   text_blob("the server says: " + cause_of(exception.error()))};
    }
}

}  // namespace belay::detail
