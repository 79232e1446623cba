// The messages of the handshake. docs/wire.md tells their order.
#pragma once

#include "transport/transport.hpp"

#include <cstdint>

namespace belay::detail {

constexpr std::uint16_t wire_version = 1;

enum class Step : std::uint32_t { hello = 1, proof, propose, answer, decline, confirm, refusal, insist };

struct Hello {
    std::array<std::byte, 32> nonce;
    std::uint64_t has_secret;
    std::uint64_t max_message_size;
    std::uint64_t initial_credit;
    std::int64_t peer_timeout_ns;
};

struct Said {
    Step step;
    Blob body;
};

/// Handshake messages on a stream.
class Conversation : Pinned {
public:
    explicit Conversation(Stream& stream) noexcept : stream(stream) {}

    Task<> say(Step step, Blob body);
    /// Tells the peer why the handshake is over.
    Task<> refuse(Error error);

    /// Throws what a refusal says, or if the peer is not Belay, speaks another version, or has gone.
    Task<Said> hear();
    /// The body of the next message, which has to be this step.
    Task<Blob> hear(Step expected);

    Stream& stream;

private:
    Task<> read(Bytes bytes, ConstBytes expected_start);

    bool heard_belay_ = false;
};

/// As much of `text` as a message has room for.
Blob text_blob(std::string_view text);

}  // namespace belay::detail
