// The client's side of the handshake proposes transports until one works.
#include <belay/first_of.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/wire.hpp"
#include "handshake/handshake.hpp"
#include "transport/setup_steps.hpp"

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
    if (engine_.names_devices_for(address_)) co_await engine_.check_devices();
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
            co_return finish(true);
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
    rails_.reset();
    std::unique_ptr<Ports> ports;
    try {
        Transport* const transport = co_await engine_.load_transport(transport_);
        if ((abilities_ & wire::rails) != 0 && transport->has_named_ports()) {
            ports = transport->ports(stream_->local());
        } else {
            setup_ = transport->begin(stream_->local());
        }
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    if (ports) co_return co_await try_ports(std::move(ports), is_last);
    co_return co_await try_setup(is_last, Duration::max());
}

// Probing ends before the handshake does, so that the error can name it or another transport can follow.
Duration Handshake::time_to_probe(bool is_last) const noexcept {
    const Duration left = deadline_ - engine_.now();
    return is_last ? left / 4 * 3 : std::min(left / 2, longest_probe_before_fallback);
}

// One pair of ports that works is enough. If none has answered in time, all are tried again with more
// patience.
Task<std::optional<Error>> Handshake::try_ports(std::unique_ptr<Ports> ports, bool is_last) {
    co_await send(Step::ports, list_of(*ports, true));
    const HandshakeMessage reply = co_await receive();
    if (std::optional<Error> refusal = refusal_in(reply, Step::ports)) co_return refusal;
    auto [theirs, named] = ports_in(reply.body);
    multirail::Pairing pairing(ports->list, std::move(theirs));
    const std::vector<multirail::PortPair> pairs = pairing.first_tries();
    Duration patience = pairs.size() > 1 ? multirail::first_probe_time(ports->rail_timeout) : Duration::max();
    rails_ = Rails{std::move(ports), std::move(pairing), named && pairs.size() > 1};

    const TimePoint give_up_at = engine_.deadline_after(time_to_probe(is_last));
    std::optional<Error> first_problem;
    bool any_was_slow = false;
    std::size_t tries = 0;
    for (; tries < most_pairs_proposed && (tries == 0 || engine_.now() < give_up_at); ++tries) {
        if (tries > 0 && tries % pairs.size() == 0) {
            if (!std::exchange(any_was_slow, false)) break;
            patience *= 2;
        }
        rails_->pair = pairs[tries % pairs.size()];
        const TimePoint start = engine_.now();
        std::optional<Error> problem;
        try {
            setup_ = rails_->ports->begin(rails_->pair.client);
        } catch (const Exception& exception) {
            problem = exception.error();
        }
        if (!problem) problem = co_await try_setup(is_last, std::min(patience, give_up_at - start));
        if (!problem) co_return std::nullopt;
        any_was_slow = any_was_slow || engine_.now() - start >= patience;
        if (!first_problem) first_problem = problem;
    }
    co_return failure(code_of(*first_problem),
                      "{} of the {} pairs of ports were tried, and none works; of the first: {}",
                      std::min(tries, pairs.size()), pairs.size(), cause_of(*first_problem));
}

Task<std::optional<Error>> Handshake::try_setup(bool is_last, Duration longest_probe) {
    Blob proposal = to_blob(padded_transport());
    if (rails_) append(proposal, bytes_of(rails_->pair));
    try {
        const Blob own = co_await make_proposal(engine_.errands, setup_);
        if (setup_->only_if_named() && address_.transport.empty() && transport_ != required_transport_)
            raise(Errc::unsupported, "its library can use no RDMA device here");
        append(proposal, own);
    } catch (const Exception& exception) {
        co_return exception.error();
    }

    co_await send(Step::propose, std::move(proposal));
    const HandshakeMessage reply = co_await receive();
    if (std::optional<Error> refusal = refusal_in(reply, Step::answer)) co_return refusal;
    try {
        co_await accept_answer(engine_.errands, setup_, reply.body);
    } catch (const Exception& exception) {
        co_return exception.error();
    }
    co_return co_await probe(std::min(longest_probe, time_to_probe(is_last)));
}

std::optional<Error> Handshake::refusal_in(const HandshakeMessage& reply, Step expected) {
    if (reply.step == expected) return std::nullopt;
    if (reply.step == Step::decline) return Error(Errc::unsupported, printable(reply.body));
    if (reply.step != Step::insist) raise(Errc::protocol_error, "the server did not answer a proposal");
    required_transport_ = printable(reply.body);
    return Error(Errc::unsupported, "the listener takes only " + required_transport_);
}

// The server sends nothing during the probe, unless it gives up.
Task<std::optional<Error>> Handshake::probe(Duration limit) {
    const wire::Credit waive_nothing{.kind = wire::Kind::waive};
    const multirail::Kind filler = multirail::Kind::filler;
    Operation<void> probing =
        setup_->reach_server(rails_ && rails_->several ? bytes_of(filler) : bytes_of(waive_nothing));
    if (!probing) co_return std::nullopt;
    probing = std::move(probing).timeout(limit);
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
