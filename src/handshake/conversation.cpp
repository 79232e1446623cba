#include "handshake/conversation.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

constexpr std::array<char, 6> magic{'B', 'E', 'L', 'A', 'Y', '\0'};
constexpr std::size_t max_body_size = 4096;

/// The same in every version, so that any two can tell each other apart. The body starts with its Step.
struct Header {
    std::array<char, 6> magic;
    std::uint16_t version;
    std::uint32_t body_size;
};

void append(Blob& blob, ConstBytes bytes) { std::ranges::copy(bytes, std::back_inserter(blob)); }

}  // namespace

Blob text_blob(std::string_view text) {
    const ConstBytes bytes = std::as_bytes(std::span(text.substr(0, max_body_size / 2)));
    return {bytes.begin(), bytes.end()};
}

Task<> Conversation::say(Step step, Blob body) {
    Blob message =
        to_blob(Header{magic, wire_version, static_cast<std::uint32_t>(sizeof step + body.size())});
    append(message, bytes_of(step));
    append(message, body);
    co_await stream.write(message);
}

Task<> Conversation::refuse(Error error) {
    Blob body = to_blob(static_cast<std::uint32_t>(error.code().value()));
    append(body, text_blob(cause_of(error)));
    return say(Step::refusal, std::move(body));
}

Task<Said> Conversation::hear() {
    const std::string peer = stream.peer().to_string();
    Header header{};
    co_await read(std::as_writable_bytes(std::span(&header, 1)), bytes_of(magic));
    heard_belay_ = true;
    if (header.version != wire_version) {
        failure(Errc::incompatible_peer,
                "{} speaks wire version {}, and this end version {}; upgrade the older", peer, header.version,
                wire_version)
            .raise();
    }
    if (header.body_size < sizeof(Step) || header.body_size > max_body_size) {
        failure(Errc::protocol_error, "{} sent a handshake message of {} bytes", peer, header.body_size)
            .raise();
    }

    Blob body(header.body_size);
    co_await read(body, {});
    Said said{from_blob<Step>(body), Blob(body.begin() + sizeof(Step), body.end())};
    if (said.step == Step::refusal) {
        const auto code = static_cast<Errc>(from_blob<std::uint32_t>(said.body));
        const bool known =
            code == Errc::unauthorized || code == Errc::incompatible_peer || code == Errc::protocol_error;
        failure(known ? code : Errc::refused, "{} says: {}", peer,
                printable(ConstBytes(said.body).subspan(sizeof(std::uint32_t))))
            .raise();
    }
    co_return said;
}

Task<Blob> Conversation::hear(Step expected) {
    Said said = co_await hear();
    if (said.step != expected) {
        failure(Errc::protocol_error, "{} sent a handshake message out of turn", stream.peer().to_string())
            .raise();
    }
    co_return std::move(said.body);
}

// Checks as it goes, because another protocol's greeting may be shorter than a header.
Task<> Conversation::read(Bytes bytes, ConstBytes expected_start) {
    const std::string peer = stream.peer().to_string();
    for (std::size_t filled = 0; filled < bytes.size();) {
        const std::size_t size = co_await stream.read_some(bytes.subspan(filled));
        if (size == 0 && heard_belay_) failure(Errc::peer_lost, "{} left during the handshake", peer).raise();
        if (size == 0) {
            failure(Errc::incompatible_peer,
                    "{} hung up without a handshake: it is not Belay, or has just stopped listening", peer)
                .raise();
        }
        filled += size;
        const std::size_t compared = std::min(filled, expected_start.size());
        if (!std::ranges::equal(bytes.first(compared), expected_start.first(compared))) {
            failure(Errc::incompatible_peer, "{} is not Belay: it said \"{}\"", peer,
                    printable(bytes.first(filled)))
                .raise();
        }
    }
}

}  // namespace belay::detail
