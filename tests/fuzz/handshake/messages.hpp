// The handshake as docs/wire.md describes it, written without the library's help.
#pragma once

#include "fuzzer.hpp"

#include <sodium/crypto_auth_hmacsha256.h>

#include <array>
#include <string_view>

namespace belay::fuzz {

enum class Step : std::uint32_t { hello = 1, proof, propose, answer, decline, confirm, refusal };
enum class Prover : std::uint8_t { client = 1, server };

constexpr std::uint16_t wire_version = 1;
/// Of a message's header and step.
constexpr std::size_t preamble_size = 16;
constexpr std::size_t hello_size = 64;
constexpr std::size_t hello_message_size = preamble_size + hello_size;

using Proof = std::array<unsigned char, crypto_auth_hmacsha256_BYTES>;

inline Blob message(Step step, View body) {
    Blob bytes = blob_of("BELAY", wire_version, static_cast<std::uint32_t>(sizeof step + body.size()), step);
    append(bytes, body);
    return bytes;
}

inline Blob hello_message(bool has_secret) {
    const std::array<std::byte, 32> nonce{};
    const std::uint64_t largest_message = 4096;
    const std::uint64_t credit = 1024;
    const std::int64_t timeout_ns = 10'000'000'000;
    return message(Step::hello,
                   blob_of(nonce, std::uint64_t{has_secret}, largest_message, credit, timeout_ns));
}

/// `client` and `server` are what each has said, which starts with its hello.
inline Proof prove(std::string_view secret, Prover prover, View client, View server) {
    Blob text = blob_of(wire_version, prover);
    for (const View said : {client, server}) append(text, said.subspan(preamble_size, hello_size));
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(secret.data()), secret.size());
    crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(text.data()), text.size());
    Proof proof{};
    crypto_auth_hmacsha256_final(&state, proof.data());
    return proof;
}

}  // namespace belay::fuzz
