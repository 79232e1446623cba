// What `belay send` and `belay receive` say to each other. docs/command-protocol.md has the details.
//
//   sender                        receiver
//   file, stream or folder -->                 the announcement
//                          <--    ring_token
//   write, with a notice   -->                 for each chunk, a ring's worth in flight
//                          <--    slot_free
//                          <--    on_disk      with its checksum
//   commit                 -->                 with its checksum
//                          <--    committed    OUTPUT is in place
//
// Either end may say `failed`, with the cause, at any point, and the receiver may say `busy`.
#pragma once

#include "files/payload.hpp"

#include <belay/belay.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace belay::cli {

/// A message's tag. The high bytes spell "file" and a version, to tell a stray peer from ours.
enum class Step : std::uint64_t {
    file = 0x66696c65'0001'0000,
    ring_token,
    slot_free,
    on_disk,
    commit,
    committed,
    failed,
    // Belay 0.1 knows none of the following, and fails if it gets one.
    stream,
    folder,
    busy,
};

/// The body of Step::ring_token.
struct RingOffer {
    Token token;
    std::uint8_t revision = 2;  ///< Belay 0.1 sends only the token, and ignores what follows it.
};

/// The cause that the peer gave in Step::failed.
struct PeerFailed {
    std::string cause;
};

inline Operation<void> tell(Connection& peer, Step step, std::span<const std::byte> body = {}) {
    return peer.send(body, Tag{static_cast<std::uint64_t>(step)});
}

template <PlainData T>
Operation<void> tell(Connection& peer, Step step, const T& value) {
    return tell(peer, step, std::as_bytes(std::span(&value, 1)));
}

/// It is not awaited: ~Worker sees it out, within Options::linger.
void tell_failure(Connection& peer, std::string cause);
/// Throws PeerFailed if that is what `message` says.
void throw_if_failure(const Message& message);

Operation<void> tell_description(Connection& receiver, const Description& description);
/// Gives nothing unless `message` is a well-formed announcement.
std::optional<Description> parse_description(const Message& message);
/// Belay 0.1 announces a file by its size alone.
inline bool is_from_first_release(const Description& description) {
    return description.kind == Description::Kind::file && !description.attributes;
}

/// Throws ExitCode::corrupt unless they are equal.
void verify_checksums(std::uint64_t sent, std::uint64_t received);

}  // namespace belay::cli
