// The messages of the handshake. docs/wire.md gives their order.
#pragma once

#include "transport/transport.hpp"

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

struct HandshakeMessage {
    Step step;
    Blob body;
};

enum class Role : std::uint8_t { client = 1, server };

/// Returns a MAC which shows that `prover` holds `secret`. It is useless to another handshake or role.
Blob make_proof(std::string_view secret, Role prover, const Hello& client, const Hello& server);
/// Compares in constant time.
bool same_proof(ConstBytes received, ConstBytes expected) noexcept;

}  // namespace belay::detail
