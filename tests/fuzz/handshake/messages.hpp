// The handshake as docs/wire.md describes it, written without the library's help.
#pragma once

#include "fuzzer.hpp"

#include <sodium/crypto_auth_hmacsha256.h>

#include <algorithm>
#include <array>
#include <string_view>

namespace belay::fuzz {

enum class Step : std::uint32_t {
    hello = 1,
    proof,
    propose,
    answer,
    decline,
    confirm,
    refusal,
    insist,
    greeting
};
enum class Prover : std::uint8_t { client = 1, server };

constexpr std::uint16_t wire_version = 1;
/// Of a message's header and step.
constexpr std::size_t preamble_size = 16;
constexpr std::size_t hello_size = 64;
constexpr std::size_t tail_size = 24;

using Proof = std::array<unsigned char, crypto_auth_hmacsha256_BYTES>;

inline Blob message(Step step, View body) {
    Blob bytes = blob_of("BELAY", wire_version, static_cast<std::uint32_t>(sizeof step + body.size()), step);
    append(bytes, body);
    return bytes;
}

/// `tail` is empty for a peer of version 1.
inline Blob hello_message(bool has_secret, View tail) {
    const std::array<std::byte, 32> nonce{};
    const std::uint64_t largest_message = 4096;
    const std::uint64_t credit = 1024;
    const std::int64_t timeout_ns = 10'000'000'000;
    Blob body = blob_of(nonce, std::uint64_t{has_secret}, largest_message, credit, timeout_ns);
    append(body, tail);
    return message(Step::hello, body);
}

/// Returns the contents of the hello that `said` starts with, or nothing if that is not whole.
inline View hello_in(View said) {
    if (said.size() < preamble_size) return {};
    const std::size_t size = Input(said.subspan(8)).take<std::uint32_t>() - sizeof(Step);
    return size >= hello_size && size <= said.size() - preamble_size ? said.subspan(preamble_size, size)
                                                                     : View();
}

/// `client` and `server` are the contents of the two hellos.
inline Proof prove(std::string_view secret, Prover prover, View client, View server) {
    Blob text = blob_of(wire_version, prover);
    for (const View hello : {client, server}) append(text, hello.first(hello_size));
    if (std::min(client.size(), server.size()) >= hello_size + tail_size) {
        append(text, blob_of(std::uint64_t{client.size()}));
        for (const View hello : {client, server}) append(text, hello.subspan(hello_size));
    }
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, reinterpret_cast<const unsigned char*>(secret.data()), secret.size());
    crypto_auth_hmacsha256_update(&state, reinterpret_cast<const unsigned char*>(text.data()), text.size());
    Proof proof{};
    crypto_auth_hmacsha256_final(&state, proof.data());
    return proof;
}

}  // namespace belay::fuzz
