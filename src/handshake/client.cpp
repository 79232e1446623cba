// The client's turns in the handshake: it proposes transports until one works.
#include <belay/first_of.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "handshake/handshake.hpp"
#include "handshake/proof.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

class ClientHandshake : public Handshake {
public:
    using Handshake::Handshake;

    Task<Connection> run();

private:
    Task<> greet_server();
    Task<std::optional<Error>> try_transport(std::string_view name);
    Task<std::optional<Error>> probe();
    Task<Result<Said>> hear_or_fail();

    std::string insisted_on_;  // by the listener
};

Task<Connection> ClientHandshake::run() {
    take_place();
    co_await greet_server();

    std::vector<std::string_view> candidates{address_.transport};
    if (address_.transport.empty()) candidates = engine_.transports.automatic();
    for (std::size_t next = 0; next < candidates.size(); ++next) {
        const std::string_view name = candidates[next];
        const std::optional<Error> obstacle = co_await try_transport(name);
        if (!obstacle) {
            co_await talk_.say(Step::confirm, text_blob(passed_over_));
            co_return finish();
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

Task<> ClientHandshake::greet_server() {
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
Task<std::optional<Error>> ClientHandshake::try_transport(std::string_view name) {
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
Task<std::optional<Error>> ClientHandshake::probe() {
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
    co_return Error(Errc::unsupported, "both ends have it, but nothing got through: " + setup_->reason());
}

Task<Result<Said>> ClientHandshake::hear_or_fail() {
    Operation<Said> hearing = engine_.spawn(talk_.hear());
    co_return co_await hearing.result();
}

}  // namespace

Task<Connection> shake_hands_as_client(Engine& engine, std::unique_ptr<Stream> stream, Address address) {
    ClientHandshake handshake(engine, *stream, std::move(address));
    co_return co_await handshake.run();
}

}  // namespace belay::detail
