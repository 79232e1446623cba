#include "handshake/protocol.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/utils.h>

namespace belay::detail {

namespace {

const unsigned char* unsigned_data(ConstBytes bytes) noexcept {
    return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

Blob make_proof(std::string_view secret, Role prover, ConstBytes client, ConstBytes server) {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, unsigned_data(std::as_bytes(std::span(secret))), secret.size());
    const auto add = [&state](std::initializer_list<ConstBytes> parts) {
        for (const ConstBytes part : parts)
            crypto_auth_hmacsha256_update(&state, unsigned_data(part), part.size());
    };
    add({bytes_of(wire_version), bytes_of(prover), client.first(sizeof(Hello)), server.first(sizeof(Hello))});
    if (has_tail(client) && has_tail(server)) {
        const std::uint64_t client_size = client.size();
        add({bytes_of(client_size), client.subspan(sizeof(Hello)), server.subspan(sizeof(Hello))});
    }
    Blob proof(crypto_auth_hmacsha256_BYTES);
    crypto_auth_hmacsha256_final(&state, reinterpret_cast<unsigned char*>(proof.data()));
    sodium_memzero(&state, sizeof state);
    return proof;
}

bool same_proof(ConstBytes received, ConstBytes expected) noexcept {
    return received.size() == expected.size() &&
           sodium_memcmp(received.data(), expected.data(), expected.size()) == 0;
}

}  // namespace belay::detail
