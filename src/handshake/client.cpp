// The client's side of the handshake proposes transports until one works.
#include <belay/first_of.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/wire.hpp"
#include "handshake/handshake.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

// This bounds the wait for a fallback, when Options::handshake_timeout is long.
constexpr Duration longest_probe_before_fallback = std::chrono::seconds(5);

}  // namespace

Task<Connection> Handshake::run_as_client(TimePoint deadline, std::string greeting) {
    deadline_ = deadline;
    greeting_ = std::move(greeting);
    reserve_slot();
    co_await authenticate_server();
    if (!greeting_.empty()) {
        if ((abilities_ & wire::greetings) == 0)
            raise(Errc::unsupported, "{} is of version 0.1, which takes no greeting", peer_);
        co_await send(Step::greeting, text_blob(greeting_));
    }

    std::vector<std::string_view> candidates{address_.transport};
    if (address_.transport.empty()) candidates = engine_.transports.automatic();
    for (std::size_t next = 0; next < candidates.size(); ++next) {
        const std::string_view name = candidates[next];
        const std::optional<Error> problem = co_await try_transport(name, next + 1 == candidates.size());
        if (!problem) {
            co_await send(Step::confirm, text_blob(rejections_));
            co_return finish();
        }
        if (candidates.size() == 1)
            raise(code_of(*problem), "cannot use {} with {}: {}", name, peer_, cause_of(*problem));
        rejections_ += fmt::format("; not {}: {}", name, cause_of(*problem));
        const auto wanted = std::ranges::find(transport_names, required_transport_);
        if (wanted != transport_names.end() && std::ranges::count(candidates, *wanted) == 0 && trusts_peer())
            candidates.push_back(*wanted);
    }
    raise(Errc::unsupported, "no transport reaches {}{}", peer_, rejections_);
}

Task<> Handshake::authenticate_server() {
    const Descriptor* const socket = stream_->socket();
    const Blob ours =
        hello_with({wire::our_abilities, socket != nullptr ? fingerprint_of(*socket) : TcpFingerprint{}, 0});
    co_await send(Step::hello, ours);
    const Blob theirs = co_await receive(Step::hello);
    relayed_ = on_hello(theirs).relayed != 0;
    check_secrets_agree();
    if (options_.secret.empty()) co_return;

    co_await send(Step::proof, make_proof(options_.secret, Role::client, ours, theirs));
    const Blob proof = co_await receive(Step::proof);
    if (!same_proof(proof, make_proof(options_.secret, Role::server, ours, theirs)))
        raise(Errc::unauthorized, "{} does not hold our Options::secret", peer_);
}

// Returns why the transport cannot be used, if it cannot. Only a broken handshake throws.
Task<std::optional<Error>> Handshake::try_transport(std::string_view name, bool is_last) {
    transport_ = name;
    TransportName padded{};
    name.copy(padded.data(), padded.size());
    Blob proposal = to_blob(padded);
    try {
        co_await begin_setup();
        const SetupStep step = [](LinkSetup& setup, ConstBytes) { return setup.propose(); };
        const Blob own = co_await take(step, Blob());
        if (setup_->only_if_named() && address_.transport.empty() && name != required_transport_)
            raise(Errc::unsupported, "its library can use no RDMA device here");
        std::ranges::copy(own, std::back_inserter(proposal));
    } catch (const Exception& exception) {
        co_return exception.error();
    }

    co_await send(Step::propose, std::move(proposal));
    const HandshakeMessage reply = co_await receive();
    if (reply.step == Step::insist) {
        required_transport_ = printable(reply.body);
        co_return Error(Errc::unsupported, "the listener takes only " + required_transport_);
    }
    if (reply.step == Step::decline) co_return Error(Errc::unsupported, printable(reply.body));
    if (reply.step != Step::answer) raise(Errc::protocol_error, "the server did not answer a proposal");
    try {
        const SetupStep step = [](LinkSetup& setup, ConstBytes answer) {
            setup.complete(answer);
            return Blob();
        };
        co_await take(step, reply.body);
        setup_->attach();
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    co_return co_await probe(is_last);
}

// The server sends nothing during the probe, unless it gives up.
Task<std::optional<Error>> Handshake::probe(bool is_last) {
    const wire::Credit waive_nothing{.kind = wire::Kind::waive};
    Operation<void> probing = setup_->reach_server(bytes_of(waive_nothing));
    if (!probing) co_return std::nullopt;
    // The probe times out before the handshake does, so that the error can name it or another can follow.
    const Duration left = deadline_ - engine_.now();
    probing = std::move(probing).timeout(is_last ? left / 4 * 3
                                                 : std::min(left / 2, longest_probe_before_fallback));
    Operation<Result<HandshakeMessage>> interruption = engine_.spawn(receive_result());
    if (co_await first_of(probing, interruption) == 1) {
        static_cast<void>((co_await interruption).value());
        raise(Errc::protocol_error, "the server spoke out of turn");
    }
    const Result<void> result = co_await probing.result();
    if (result) co_return std::nullopt;
    if (result.error().code() != Errc::timed_out) co_return result.error().with(Errc::unsupported);
    co_return Error(Errc::unsupported, "both ends have it, but nothing got through: " + setup_->reason());
}

Task<Result<HandshakeMessage>> Handshake::receive_result() {
    Operation<HandshakeMessage> receiving = engine_.spawn(receive());
    co_return co_await receiving.result();
}

}  // namespace belay::detail
