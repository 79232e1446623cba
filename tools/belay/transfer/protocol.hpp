// What `belay send` and `belay receive` say to each other.
//
//   sender                        receiver
//   file_size              -->
//                          <--    ring_token
//   write, notifying slot  -->                 for each chunk, a ring's worth in flight
//                          <--    slot_free
//                          <--    on_disk      with its checksum
//   commit                 -->                 with its checksum
//                          <--    committed    OUTPUT is in place
//
// Either end may say `failed`, with the cause, at any point.
#pragma once

#include <belay/belay.hpp>

#include <cstdint>
#include <span>
#include <string>

namespace belay::cli {

/// A message's tag. The high bytes spell "file" and a version, to tell a stray peer from ours.
enum class Step : std::uint64_t {
    file_size = 0x66696c65'0001'0000,
    ring_token,
    slot_free,
    on_disk,
    commit,
    committed,
    failed,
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

/// Throws PeerFailed if that is what `message` says.
void throw_if_failure(const Message& message);
/// The next message, which must be `step`.
Task<Message> expect(Connection& peer, Step step);

/// Throws ExitCode::corrupt unless they are equal.
void verify_checksums(std::uint64_t sent, std::uint64_t received);

}  // namespace belay::cli
