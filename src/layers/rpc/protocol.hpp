// Calls and their answers, as messages. docs/wire.md tells how they are used.
#pragma once

#include <belay/connection.hpp>

#include "base/bytes.hpp"

#include <cstdint>
#include <optional>
#include <string_view>

namespace belay::detail::rpc {

/// A tag is a kind in its top 16 bits, of which the top 8 give the direction, and a call's id in the rest.
enum class Kind : std::uint16_t {
    call = 0xB100,
    cancel,

    reply = 0xB200,
    lent_reply,  ///< The token of the reply.
    failure,
    goodbye,  ///< The failure of every call that has had no answer, and of all later ones.
};

using CallId = std::uint64_t;
constexpr unsigned id_bits = 48;

constexpr Tag tag_of(Kind kind, CallId id) noexcept {
    return {(std::uint64_t{static_cast<std::uint16_t>(kind)} << id_bits) | id};
}
constexpr Kind kind_of(std::uint64_t tag) noexcept { return static_cast<Kind>(tag >> id_bits); }
constexpr CallId id_of(std::uint64_t tag) noexcept { return tag & ((CallId{1} << id_bits) - 1); }

constexpr TagFilter to_server{tag_of(Kind::call, 0).value, std::uint64_t{0xFF} << 56};
constexpr TagFilter to_client{tag_of(Kind::reply, 0).value, std::uint64_t{0xFF} << 56};

constexpr std::size_t max_method_size = 255;
constexpr std::size_t max_attachments = 255;

/// A call. It is sent in this order, with its sizes last, so that the body keeps the message's alignment.
struct Envelope {
    ConstBytes body;
    std::string_view method;
    ConstBytes tokens;  ///< Of the attachments, and then of the body if that is lent.
    Duration timeout;
    bool body_is_lent;

    std::size_t token_count() const noexcept { return tokens.size() / sizeof(Token); }
    Token token(std::size_t index) const noexcept {
        return load_unaligned<Token>(&tokens[index * sizeof(Token)]);
    }
};

/// Returns the message, which it writes to `space`.
ConstBytes seal(const Envelope& envelope, RecycledVector<std::byte>& space);
/// None if `message` is malformed. The envelope points into it.
std::optional<Envelope> unseal(ConstBytes message) noexcept;

RecycledVector<std::byte> encode_failure(const Error& error);
/// None if `message` is malformed.
std::optional<Error> decode_failure(ConstBytes message);

/// Sends what ends a call. A full queue does not turn it down, or the other end would wait for ever.
Operation<void> send_ending(const Connection& connection, Kind kind, CallId id, ConstBytes contents);
/// The same, with nobody waiting. If it fails, so has the connection.
void tell(const Connection& connection, Kind kind, CallId id, ConstBytes contents = {}) noexcept;

}  // namespace belay::detail::rpc
