#include "handshake/handshake.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/session.hpp"
#include "transport/multirail/bond.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

constexpr std::array<char, 6> magic{'B', 'E', 'L', 'A', 'Y', '\0'};
constexpr std::size_t max_body_size = 4096;

/// Every wire version has this header, so that a mismatch can be reported. The body starts with its Step.
struct Header {
    std::array<char, 6> magic;
    std::uint16_t version;
    std::uint32_t body_size;
};

}  // namespace

Handshake::Handshake(Engine& engine, std::unique_ptr<Stream> stream, Address address)
    : engine_(engine),
      options_(engine.options()),
      stream_(std::move(stream)),
      peer_(stream_->peer().to_string()),
      address_(std::move(address)),
      ours_{{},
            options_.secret.empty() ? 0U : 1U,
            largest_message(options_),
            initial_credit(options_),
            options_.peer_timeout.count()} {
    engine.fill_random(ours_.nonce);
}

Handshake::~Handshake() {
    if (has_slot_) --engine_.slots_reserved;
}

Blob Handshake::text_blob(std::string_view text) {
    const ConstBytes bytes = std::as_bytes(std::span(text.substr(0, max_body_size / 2)));
    return {bytes.begin(), bytes.end()};
}

Task<> Handshake::send(Step step, Blob body) {
    Blob message =
        to_blob(Header{magic, wire_version, static_cast<std::uint32_t>(sizeof step + body.size())});
    append(message, bytes_of(step));
    append(message, body);
    co_await stream_->write(message);
}

Task<> Handshake::refuse(Error error) {
    Blob body = to_blob(static_cast<std::uint32_t>(error.code().value()));
    append(body, text_blob(cause_of(error)));
    return send(Step::refusal, std::move(body));
}

Task<HandshakeMessage> Handshake::receive() {
    // A client may have been silent for long before it was accepted.
    waiting_since_ = engine_.now() - (peer_is_belay_ ? Duration() : stream_->silence());
    Header header{};
    co_await read(std::as_writable_bytes(std::span(&header, 1)), bytes_of(magic));
    peer_is_belay_ = true;
    if (header.version != wire_version) {
        raise(Errc::incompatible_peer,
              "{} speaks wire version {}, and this end version {}; upgrade the older", peer_, header.version,
              wire_version);
    }
    if (header.body_size < sizeof(Step) || header.body_size > max_body_size)
        raise(Errc::protocol_error, "{} sent a handshake message of {} bytes", peer_, header.body_size);

    Blob body(header.body_size);
    co_await read(body, {});
    waiting_since_ = never;
    HandshakeMessage message{from_blob<Step>(body), Blob(body.begin() + sizeof(Step), body.end())};
    if (message.step == Step::refusal) {
        const auto code = static_cast<Errc>(from_blob<std::uint32_t>(message.body));
        const bool known =
            code == Errc::unauthorized || code == Errc::incompatible_peer || code == Errc::protocol_error;
        raise(known ? code : Errc::refused, "{} says: {}", peer_,
              printable(ConstBytes(message.body).subspan(sizeof(std::uint32_t))));
    }
    co_return message;
}

Task<Blob> Handshake::receive(Step expected) {
    HandshakeMessage message = co_await receive();
    if (message.step != expected)
        raise(Errc::protocol_error, "{} sent a handshake message out of turn", peer_);
    co_return std::move(message.body);
}

// This compares each part as it arrives, because another protocol's greeting may be shorter than a header.
Task<> Handshake::read(Bytes bytes, ConstBytes expected_start) {
    for (std::size_t filled = 0; filled < bytes.size();) {
        const std::size_t size = co_await stream_->read_some(bytes.subspan(filled));
        if (size == 0 && peer_is_belay_) raise(Errc::peer_lost, "{} left during the handshake", peer_);
        if (size == 0) {
            raise(Errc::incompatible_peer,
                  "{} hung up without a handshake: it is not Belay, or has just stopped listening", peer_);
        }
        filled += size;
        const std::size_t compared = std::min(filled, expected_start.size());
        if (!std::ranges::equal(bytes.first(compared), expected_start.first(compared))) {
            raise(Errc::incompatible_peer, "{} is not Belay: it said \"{}\"", peer_,
                  printable(bytes.first(filled)));
        }
    }
}

Blob Handshake::hello_with(const HelloTail& tail) const {
    Blob hello = to_blob(ours_);
    append(hello, bytes_of(tail));
    return hello;
}

HelloTail Handshake::on_hello(ConstBytes hello) {
    theirs_ = from_blob<Hello>(hello);
    const auto tail = has_tail(hello) ? from_blob<HelloTail>(hello.subspan(sizeof(Hello))) : HelloTail{};
    abilities_ = tail.abilities & wire::our_abilities;
    return tail;
}

TransportName Handshake::padded_transport() const noexcept {
    TransportName padded{};
    transport_.copy(padded.data(), padded.size());
    return padded;
}

Blob Handshake::list_of(const Ports& ports, bool named) const {
    Blob list = to_blob(PortList{padded_transport(), named ? 1U : 0U});
    append(list, std::as_bytes(std::span(ports.list)));
    return list;
}

std::pair<std::vector<Port>, bool> Handshake::ports_in(ConstBytes list) const {
    const bool named = from_blob<PortList>(list).named != 0;
    std::vector<Port> ports;
    for (list = list.subspan(sizeof(PortList)); !list.empty(); list = list.subspan(sizeof(Port)))
        ports.push_back(from_blob<Port>(list));
    if (ports.empty() || ports.size() > max_rails)
        raise(Errc::protocol_error, "{} lists {} ports", peer_, ports.size());
    return {std::move(ports), named};
}

void Handshake::reserve_slot() {
    if (has_slot_) return;
    if (engine_.is_full())
        raise(Errc::refused, "the worker is at its Options::max_connections of {}", options_.max_connections);
    ++engine_.slots_reserved;
    has_slot_ = true;
}

bool Handshake::trusts_peer() const {
    return !options_.secret.empty() || stream_->peer().ip() == stream_->local().ip();
}

void Handshake::check_secrets_agree() const {
    if ((theirs_.has_secret != 0) == (ours_.has_secret != 0)) return;
    raise(Errc::unauthorized, "{} has {} Options::secret, and this end has {}", peer_,
          options_.secret.empty() ? "an" : "no", options_.secret.empty() ? "none" : "one");
}

Connection Handshake::finish(bool is_client) {
    const Liveness liveness{std::min(options_.peer_timeout, Duration(theirs_.peer_timeout_ns)),
                            relayed_ && (abilities_ & wire::pulses) != 0};
    const char* named_by = "";
    if (!address_.transport.empty())
        named_by = address_.has_scheme ? "the address names it, and " : "BELAY_TRANSPORT names it, and ";
    // The setup must be asked for its reason before it gives its link away.
    const bool bonds = rails_ && rails_->several;
    const std::string rails = bonds ? fmt::format(", as the first of {} rails", rails_->pairing.rails()) : "";
    std::string reason =
        fmt::format("{}: {}{}{}{}", transport_, named_by, setup_->reason(), rails, rejections_);
    std::unique_ptr<Link> link =
        bonds ? finish_bond(is_client, liveness) : setup_->finish(*stream_, liveness);
    ConnectionInfo info{transport_, peer_, link->devices(), std::move(reason), greeting_};
    return Session::start(engine_, std::move(link), std::move(info),
                          {theirs_.max_message_size, theirs_.initial_credit, abilities_});
}

// The handshake's stream becomes a link of its own, so that the ends can still talk when no rail is up.
std::unique_ptr<Link> Handshake::finish_bond(bool is_client, Liveness liveness) {
    Transport& plain = engine_.transports.get(stream_->socket() != nullptr ? "tcp" : transport_);
    return multirail::make_bond(
        engine_, engine_.errands,
        {.ports = std::move(rails_->ports),
         .pairing = std::move(rails_->pairing),
         .is_client = is_client,
         .first_pair = rails_->pair,
         .first_link = setup_->finish_rail(),
         .socket = plain.begin(stream_->local())->finish(*stream_, multirail::socket_liveness(liveness)),
         .peer_timeout = liveness.timeout,
         .peer = peer_});
}

}  // namespace belay::detail
