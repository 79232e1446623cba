#include "handshake/handshake.hpp"

#include <belay/first_of.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/session.hpp"
#include "handshake/conversation.hpp"
#include "handshake/proof.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

/// A proposal is this, followed by the transport's own blob.
using TransportName = std::array<char, 8>;

/// A place among Options::max_connections, held while a handshake lasts.
class Place : Pinned {
public:
    explicit Place(Engine& engine) : engine_(engine) {
        const std::size_t limit = engine.options().max_connections;
        if (std::max(engine.session_count(), engine.connections_unaccepted) + engine.places_promised >=
            limit) {
            failure(Errc::refused, "the worker is at its Options::max_connections of {}", limit).raise();
        }
        ++engine.places_promised;
    }
    ~Place() { --engine_.places_promised; }

private:
    Engine& engine_;
};

class Handshake : Pinned {
public:
    Handshake(Engine& engine, Stream& stream, Address address)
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

    Task<Connection> as_client();
    Task<Connection> as_server();

private:
    Task<> greet_server();
    Task<std::optional<Error>> try_transport(std::string_view name);
    Task<std::optional<Error>> probe();
    Task<Result<Said>> hear_or_fail();
    Task<> greet_client();
    Task<> choose_with_client();
    Said answer(ConstBytes proposal);

    void check_secrets_agree() const;
    /// Enough to let it choose a transport that is not open to strangers.
    bool trusts_peer() const {
        return !options_.secret.empty() || talk_.stream.peer().ip() == talk_.stream.local().ip();
    }
    std::string own_reason() const;
    Connection finish(std::string reason);

    Engine& engine_;
    const Options& options_;
    Conversation talk_;
    Address address_;
    Hello mine_;
    Hello theirs_{};
    std::optional<Place> place_;
    std::string transport_;
    std::unique_ptr<LinkSetup> setup_;
    std::string insisted_on_;  // by the listener
    std::string passed_over_;  // why the transports before it were not chosen
};

// ---- The client

Task<Connection> Handshake::as_client() {
    place_.emplace(engine_);
    co_await greet_server();

    std::vector<std::string_view> candidates{address_.transport};
    if (address_.transport.empty()) candidates = engine_.transports.automatic();
    for (std::size_t next = 0; next < candidates.size(); ++next) {
        const std::string_view name = candidates[next];
        const std::optional<Error> obstacle = co_await try_transport(name);
        if (!obstacle) {
            co_await talk_.say(Step::confirm, text_blob(passed_over_));
            co_return finish(own_reason());
        }
        if (candidates.size() == 1) {
            failure(static_cast<Errc>(obstacle->code().value()), "cannot use {} with {}: {}", name,
                    talk_.stream.peer().to_string(), cause_of(*obstacle))
                .raise();
        }
        passed_over_ += fmt::format("; not {}: {}", name, cause_of(*obstacle));
        const auto wanted = std::ranges::find(transport_names, insisted_on_);
        if (wanted != transport_names.end() && std::ranges::count(candidates, *wanted) == 0 && trusts_peer())
            candidates.push_back(*wanted);
    }
    failure(Errc::unsupported, "no transport reaches {}{}", talk_.stream.peer().to_string(), passed_over_)
        .raise();
}

Task<> Handshake::greet_server() {
    co_await talk_.say(Step::hello, to_blob(mine_));
    const Blob hello = co_await talk_.hear(Step::hello);
    theirs_ = from_blob<Hello>(hello);
    check_secrets_agree();
    if (options_.secret.empty()) co_return;

    co_await talk_.say(Step::proof, make_proof(options_.secret, Role::client, mine_, theirs_));
    const Blob proof = co_await talk_.hear(Step::proof);
    if (!same_proof(proof, make_proof(options_.secret, Role::server, mine_, theirs_))) {
        failure(Errc::unauthorized, "{} does not hold our Options::secret", talk_.stream.peer().to_string())
            .raise();
    }
}

// Returns what stands in its way, if anything does. Only a broken handshake throws.
Task<std::optional<Error>> Handshake::try_transport(std::string_view name) {
    transport_ = name;
    TransportName padded{};
    name.copy(padded.data(), padded.size());
    Blob proposal = to_blob(padded);
    try {
        setup_ = engine_.transports.get(name).begin(talk_.stream.local());
        std::ranges::copy(setup_->propose(), std::back_inserter(proposal));
    } catch (const Exception& exception) {
        co_return exception.error();
    }

    co_await talk_.say(Step::propose, std::move(proposal));
    const Said reply = co_await talk_.hear();
    if (reply.step == Step::insist) {
        insisted_on_ = printable(reply.body);
        co_return Error(Errc::unsupported, "the listener takes only " + insisted_on_);
    }
    if (reply.step == Step::decline) co_return Error(Errc::unsupported, printable(reply.body));
    if (reply.step != Step::answer) raise(Errc::protocol_error, "the server did not answer a proposal");
    try {
        setup_->complete(reply.body);
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    co_return co_await probe();
}

// The server says nothing meanwhile, unless it gives up.
Task<std::optional<Error>> Handshake::probe() {
    Operation<void> probing = setup_->reach_server();
    if (!probing) co_return std::nullopt;
    // Half, so that the error can say what did not work.
    probing = std::move(probing).timeout(options_.handshake_timeout / 2);
    Operation<Result<Said>> interruption = engine_.spawn(hear_or_fail());
    if (co_await first_of(probing, interruption) == 1) {
        static_cast<void>((co_await interruption).value());
        raise(Errc::protocol_error, "the server spoke out of turn");
    }
    const Result<void> result = co_await probing.result();
    if (result) co_return std::nullopt;
    if (result.error().code() != Errc::timed_out) co_return result.error().with(Errc::unsupported);
    co_return Error(Errc::unsupported, "both ends have it, but nothing got through: " + setup_->merit());
}

Task<Result<Said>> Handshake::hear_or_fail() {
    Operation<Said> hearing = engine_.spawn(talk_.hear());
    co_return co_await hearing.result();
}

// ---- The server

Task<Connection> Handshake::as_server() {
    Error refusal;
    try {
        co_await greet_client();
        co_await choose_with_client();
        co_return finish(own_reason());
    } catch (const Exception& exception) {
        refusal = exception.error();
    }
    co_await talk_.refuse(refusal);
    refusal.raise();
}

// The client proves itself first, so that a stranger gets nothing to try passwords against.
Task<> Handshake::greet_client() {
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

Task<> Handshake::choose_with_client() {
    for (std::size_t round = 0; round <= transport_names.size(); ++round) {
        const Said said = co_await talk_.hear();
        if (said.step == Step::confirm && setup_) {
            passed_over_ = printable(said.body);
            co_return;
        }
        if (said.step != Step::propose) break;
        if (!place_) place_.emplace(engine_);
        Said reply = answer(said.body);
        co_await talk_.say(reply.step, std::move(reply.body));
    }
    raise(Errc::protocol_error, "the client did not settle on a transport");
}

Said Handshake::answer(ConstBytes proposal) {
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

// ---- Both

void Handshake::check_secrets_agree() const {
    if ((theirs_.has_secret != 0) == (mine_.has_secret != 0)) return;
    failure(Errc::unauthorized, "{} has {} Options::secret, and this end has {}",
            talk_.stream.peer().to_string(), options_.secret.empty() ? "an" : "no",
            options_.secret.empty() ? "none" : "one")
        .raise();
}

std::string Handshake::own_reason() const {
    const char* named_by = "";
    if (!address_.transport.empty())
        named_by = address_.has_scheme ? "the address names it, and " : "BELAY_TRANSPORT names it, and ";
    return fmt::format("{}: {}{}{}", transport_, named_by, setup_->merit(), passed_over_);
}

Connection Handshake::finish(std::string reason) {
    const Duration peer_timeout = std::min(options_.peer_timeout, Duration(theirs_.peer_timeout_ns));
    std::unique_ptr<Link> link = setup_->finish(talk_.stream, peer_timeout);
    ConnectionInfo info{transport_, talk_.stream.peer().to_string(), link->devices(), std::move(reason)};
    return Session::start(engine_, std::move(link), std::move(info),
                          {theirs_.max_message_size, theirs_.initial_credit});
}

}  // namespace

Task<Connection> shake_hands_as_client(Engine& engine, std::unique_ptr<Stream> stream, Address address) {
    Handshake handshake(engine, *stream, std::move(address));
    co_return co_await handshake.as_client();
}

Task<Connection> shake_hands_as_server(Engine& engine, std::unique_ptr<Stream> stream, Address address) {
    Handshake handshake(engine, *stream, std::move(address));
    co_return co_await handshake.as_server();
}

}  // namespace belay::detail
