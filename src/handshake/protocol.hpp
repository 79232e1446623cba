// The messages of the handshake. docs/wire.md gives their order.
#pragma once

#include "transport/relay.hpp"
#include "transport/transport.hpp"

namespace belay::detail {

constexpr std::uint16_t wire_version = 1;

enum class Step : std::uint32_t {
    hello = 1,
    proof,
    propose,
    answer,
    decline,
    confirm,
    refusal,
    insist,
    greeting,
    ports,  ///< It needs wire::Ability::rails.
};

constexpr std::size_t max_greeting_size = 1024;

struct Hello {
    std::array<std::byte, 32> nonce;
    std::uint64_t has_secret;
    std::uint64_t max_message_size;
    std::uint64_t initial_credit;
    std::int64_t peer_timeout_ns;
};

/// Follows the hello of an end that is newer than version 1. A server sends one only if it got one.
struct HelloTail {
    std::uint64_t abilities;
    TcpFingerprint client;  ///< Only the client fills this in.
    std::uint64_t relayed;  ///< Only the server fills this in.
};

/// A proposal starts with this, and goes on with the transport's own blob. After an exchange of ports, a
/// multirail::PortPair comes between the two.
using TransportName = std::array<char, 8>;

/// Followed by the sender's ports.
struct PortList {
    TransportName transport;
    std::uint64_t named;  ///< Unless both ends have named their ports, the connection has one rail.
};

/// A client proposes at most this many pairs of ports.
constexpr std::size_t most_pairs_proposed = 128;

struct HandshakeMessage {
    Step step;
    Blob body;
};

inline bool has_tail(ConstBytes hello) noexcept { return hello.size() >= sizeof(Hello) + sizeof(HelloTail); }

enum class Role : std::uint8_t { client = 1, server };

/// Returns a MAC which shows that `prover` holds `secret`. It is useless to another handshake or role.
/// `client` and `server` are the two hellos, as they were sent.
Blob make_proof(std::string_view secret, Role prover, ConstBytes client, ConstBytes server);
/// Compares in constant time.
bool same_proof(ConstBytes received, ConstBytes expected) noexcept;

}  // namespace belay::detail
