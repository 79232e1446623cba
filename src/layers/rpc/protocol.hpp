// Calls and their answers, as messages. docs/wire.md tells how they are used.
#pragma once

#include <belay/rpc/handler.hpp>

#include "base/bytes.hpp"
#include "connection/wire.hpp"

namespace belay::detail::rpc {

using namespace belay::rpc;

/// A tag is a kind in its top 16 bits, of which the top 8 give the direction, and a call's id in the rest.
enum class Kind : std::uint16_t {
    call = 0xB100,
    cancel,

    reply = 0xB200,
    lent_reply,  ///< Carries the token of the reply.
    failure,
    goodbye,        ///< Fails every unanswered call, and all later ones.
    lending_reply,  ///< Has the layout of a call. It needs Ability::rpc_extras.
};

using CallId = std::uint64_t;
constexpr unsigned id_bits = 48;

constexpr Tag tag_of(Kind kind, CallId id) noexcept {
    return {(std::uint64_t{static_cast<std::uint16_t>(kind)} << id_bits) | id};
}
constexpr Kind kind_of(std::uint64_t tag) noexcept { return static_cast<Kind>(tag >> id_bits); }
constexpr CallId id_of(std::uint64_t tag) noexcept { return tag & ((CallId{1} << id_bits) - 1); }

/// With credit of their own, answers never wait behind calls, nor either behind unread messages.
constexpr wire::Lane lane_of(Kind kind) noexcept {
    return kind < Kind::reply ? wire::Lane::calls : wire::Lane::answers;
}

constexpr TagFilter to_server{tag_of(Kind::call, 0).value, std::uint64_t{0xFF} << 56};
constexpr TagFilter to_client{tag_of(Kind::reply, 0).value, std::uint64_t{0xFF} << 56};

constexpr std::size_t max_method_size = 255;
constexpr std::size_t max_attachments = 255;

/// A call's fields are sent in this order, with their sizes last, so that the body stays aligned.
struct CallFields {
    ConstBytes body;
    std::string_view method;
    ConstBytes tokens;  ///< A lent body's token follows those of the attachments.
    Duration timeout;
    bool body_is_lent;

    std::size_t token_count() const noexcept { return tokens.size() / sizeof(Token); }
    Token token(std::size_t index) const noexcept {
        return load_unaligned<Token>(&tokens[index * sizeof(Token)]);
    }
};

/// Returns the message, which it writes to `space`.
ConstBytes encode_call(const CallFields& fields, RecycledVector<std::byte>& space);
/// Returns nothing if `message` is malformed. The fields point into it.
std::optional<CallFields> decode_call(ConstBytes message) noexcept;

RecycledVector<std::byte> encode_failure(const Connection& connection, const Error& error);
/// Returns nothing if `message` is malformed.
std::optional<Error> decode_failure(const Connection& connection, ConstBytes message);

/// Returns false if the message would have to wait, or would fail.
bool send_at_once(const Connection& connection, Kind kind, CallId id, ConstBytes contents);
/// Sends a call or a reply, as Connection::send would.
Operation<void> send_data(const Connection& connection, Kind kind, CallId id, ConstBytes contents);
/// Sends a message that ends a call. It ignores a full queue, or the other end would wait for ever.
Operation<void> send_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents);
/// Calls send_control() without waiting. That fails only with the connection.
void post_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents = {}) noexcept;

/// Returns a lease whose notifications go to the connection. Throws if the memory cannot be lent.
Lease lend(const Connection& connection, const Attachment& attachment);
/// Opens all the leases that `fields` name, together.
Task<std::vector<RemoteRegion>> open_all(Connection connection, const CallFields& fields);
/// Returns the body that `message` starts with. A large one is sliced rather than copied.
Message first_part(const Message& message, std::size_t size);
/// Reads all of a payload that the peer lent, into memory from the pool.
Task<Message> read_lent(Connection connection, RemoteRegion region);

}  // namespace belay::detail::rpc
