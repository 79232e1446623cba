// The server's side of the handshake answers proposals, and tells a client why it is turned away.
#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/wire.hpp"
#include "handshake/handshake.hpp"
#include "transport/setup_steps.hpp"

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
        co_return finish(false);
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
    const bool has_rails = (abilities_ & wire::rails) != 0;
    const std::size_t most_rounds = transport_names.size() + (has_rails ? 1 + most_pairs_proposed : 0);
    for (std::size_t round = 0; round <= most_rounds; ++round) {
        if (round > 0) message = co_await receive();
        if (message.step == Step::confirm && setup_) {
            rejections_ = printable(message.body);
            co_return;
        }
        if (message.step != Step::propose && (message.step != Step::ports || !has_rails)) break;
        reserve_slot();
        HandshakeMessage reply = co_await answer(message.step, message.body);
        co_await send(reply.step, std::move(reply.body));
    }
    raise(Errc::protocol_error, "the client did not settle on a transport");
}

Task<HandshakeMessage> Handshake::answer(Step step, Blob request) {
    const auto padded = from_blob<TransportName>(request);
    if (step == Step::ports || padded != padded_transport()) rails_.reset();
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
        Transport* const transport = co_await engine_.load_transport(transport_);
        if (step == Step::ports) co_return HandshakeMessage{Step::ports, answer_ports(*transport, request)};
        ConstBytes proposal = ConstBytes(request).subspan(sizeof padded);
        if (rails_) {
            rails_->pair = from_blob<multirail::PortPair>(proposal);
            multirail::require(rails_->pairing.is_valid(rails_->pair), "there is no such pair of ports");
            proposal = proposal.subspan(sizeof rails_->pair);
        }
        setup_ = rails_ ? rails_->ports->begin(rails_->pair.server) : transport->begin(stream_->local());
        Blob body = co_await answer_proposal(engine_.errands, setup_, Blob(proposal.begin(), proposal.end()));
        co_return HandshakeMessage{Step::answer, std::move(body)};
    } catch (const Exception& exception) {
        setup_.reset();
        co_return HandshakeMessage{Step::decline,
                                   text_blob("the server says: " + cause_of(exception.error()))};
    }
}

Blob Handshake::answer_ports(Transport& transport, ConstBytes request) {
    auto [theirs, named_by_client] = ports_in(request);
    const bool named = transport.has_named_ports();
    std::unique_ptr<Ports> ports = transport.ports(stream_->local());
    if (!ports) raise(Errc::unsupported, "this transport has no ports");
    Blob list = list_of(*ports, named);
    multirail::Pairing pairing(std::move(theirs), ports->list);
    const bool several = named && named_by_client && pairing.rails() > 1;
    rails_ = Rails{std::move(ports), std::move(pairing), several};
    return list;
}

}  // namespace belay::detail
