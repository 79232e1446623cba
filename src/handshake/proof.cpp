#include "handshake/protocol.hpp"

#include <sodium/crypto_auth_hmacsha256.h>
#include <sodium/utils.h>

namespace belay::detail {

namespace {

const unsigned char* unsigned_data(ConstBytes bytes) noexcept {
    return reinterpret_cast<const unsigned char*>(bytes.data());
}

}  // namespace

Blob make_proof(std::string_view secret, Role prover, const Hello& client, const Hello& server) {
    crypto_auth_hmacsha256_state state;
    crypto_auth_hmacsha256_init(&state, unsigned_data(std::as_bytes(std::span(secret))), secret.size());
    for (const ConstBytes part :
         {bytes_of(wire_version), bytes_of(prover), bytes_of(client), bytes_of(server)}) {
        crypto_auth_hmacsha256_update(&state, unsigned_data(part), part.size());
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
