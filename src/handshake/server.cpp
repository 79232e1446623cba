// The server's turns in the handshake: it answers proposals, and tells a client why it is turned away.
#include "base/failure.hpp"
#include "base/text.hpp"
#include "handshake/handshake.hpp"
#include "handshake/proof.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

class ServerHandshake : public Handshake {
public:
    using Handshake::Handshake;

    Task<Connection> run();

private:
    Task<> greet_client();
    Task<> choose_with_client();
    Said answer(ConstBytes proposal);
};

Task<Connection> ServerHandshake::run() {
    Error refusal;
    try {
        co_await greet_client();
        co_await choose_with_client();
        co_return finish();
    } catch (const Exception& exception) {
        refusal = exception.error();
    }
    co_await talk_.refuse(refusal);
    refusal.raise();
}

// The client proves itself first, so that a stranger gets nothing to try passwords against.
Task<> ServerHandshake::greet_client() {
    const Blob hello = co_await talk_.hear(Step::hello);
    theirs_ = from_blob<Hello>(hello);
    co_await talk_.say(Step::hello, to_blob(mine_));
    check_secrets_agree();
    if (!options_.secret.empty()) {
        const Blob proof = co_await talk_.hear(Step::proof);
        if (!same_proof(proof, make_proof(options_.secret, Role::client, theirs_, mine_))) {
            raise(Errc::unauthorized, "the two ends hold a different Options::secret");
        }
        co_await talk_.say(Step::proof, make_proof(options_.secret, Role::server, theirs_, mine_));
    }
}

Task<> ServerHandshake::choose_with_client() {
    for (std::size_t round = 0; round <= transport_names.size(); ++round) {
        const Said said = co_await talk_.hear();
        if (said.step == Step::confirm && setup_) {
            passed_over_ = printable(said.body);
            co_return;
        }
        if (said.step != Step::propose) break;
        take_place();
        Said reply = answer(said.body);
        co_await talk_.say(reply.step, std::move(reply.body));
    }
    raise(Errc::protocol_error, "the client did not settle on a transport");
}

Said ServerHandshake::answer(ConstBytes proposal) {
    const auto padded = from_blob<TransportName>(proposal);
    transport_.assign(padded.begin(), std::ranges::find(padded, '\0'));
    setup_.reset();
    if (!address_.transport.empty() && transport_ != address_.transport) {
        return {Step::insist, text_blob(address_.transport)};
    }
    if (address_.transport.empty() && !trusts_peer() && !engine_.transports.open_to_strangers(transport_)) {
        return {Step::decline, text_blob(fmt::format("from another host, the listener takes {0} only if its "
                                                     "address starts with {0}:// or it has a secret",
                                                     transport_))};
    }
    try {
        setup_ = engine_.transports.get(transport_).begin(talk_.stream.local());
        return {Step::answer, setup_->answer(proposal.subspan(sizeof padded))};
    } catch (const Exception& exception) {
        setup_.reset();
        return {Step::decline, text_blob("the server says: " + cause_of(exception.error()))};
    }
}

}  // namespace

Task<Connection> shake_hands_as_server(Engine& engine, std::unique_ptr<Stream> stream, Address address) {
    ServerHandshake handshake(engine, *stream, std::move(address));
    co_return co_await handshake.run();
}

}  // namespace belay::detail
