#include "layers/rpc/protocol.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/session.hpp"

#include <algorithm>
#include <iterator>

namespace belay::detail::rpc {

namespace {

struct Trailer {
    std::uint8_t method_size;
    std::uint8_t attachments;
    std::uint8_t body_is_lent;
    std::uint8_t has_timeout;  // If so, its nanoseconds come just before the trailer.
};

/// The text of the cause follows this.
struct FailureHead {
    std::uint16_t code, effect;
};

constexpr std::size_t max_cause_size = 512;

// The application's code comes last, if the peer knows of it.
std::size_t application_code_size(const Connection& connection) noexcept {
    return Session::of(connection)->outbox.peer_has(wire::rpc_extras) ? sizeof(std::uint32_t) : 0;
}

}  // namespace

ConstBytes encode_call(const CallFields& fields, RecycledVector<std::byte>& space) {
    const Trailer trailer{static_cast<std::uint8_t>(fields.method.size()),
                          static_cast<std::uint8_t>(fields.token_count() - (fields.body_is_lent ? 1 : 0)),
                          fields.body_is_lent, fields.timeout != Duration::max()};
    const std::int64_t timeout = fields.timeout.count();
    const std::size_t most =
        fields.body.size() + fields.method.size() + fields.tokens.size() + sizeof timeout + sizeof trailer;
    if (space.size() < most) space.resize(most);

    std::byte* end = space.data();
    const auto append = [&end](ConstBytes part) {
        copy_bytes(end, part.data(), part.size());
        end += part.size();
    };
    append(fields.body);
    append(std::as_bytes(std::span(fields.method)));
    append(fields.tokens);
    if (trailer.has_timeout != 0) append(bytes_of(timeout));
    append(bytes_of(trailer));
    return {space.data(), end};
}

std::optional<CallFields> decode_call(ConstBytes message) noexcept {
    const auto take_last = [&message](std::size_t size) {
        const ConstBytes last = message.last(size);
        message = message.first(message.size() - size);
        return last;
    };
    if (message.size() < sizeof(Trailer)) return std::nullopt;
    const auto trailer = load_unaligned<Trailer>(take_last(sizeof(Trailer)).data());
    const bool body_is_lent = trailer.body_is_lent != 0;
    const std::size_t timeout_size = trailer.has_timeout != 0 ? sizeof(std::int64_t) : 0;
    const std::size_t tokens_size =
        (std::size_t{trailer.attachments} + (body_is_lent ? 1 : 0)) * sizeof(Token);
    if (message.size() < timeout_size + tokens_size + trailer.method_size) return std::nullopt;

    const Duration timeout = timeout_size != 0
                                 ? Duration(load_unaligned<std::int64_t>(take_last(timeout_size).data()))
                                 : Duration::max();
    const ConstBytes tokens = take_last(tokens_size);
    const ConstBytes method = take_last(trailer.method_size);
    if (body_is_lent && !message.empty()) return std::nullopt;
    return CallFields{message,
                      {reinterpret_cast<const char*>(method.data()), method.size()},
                      tokens,
                      timeout,
                      body_is_lent};
}

RecycledVector<std::byte> encode_failure(const Connection& connection, const Error& error) {
    const int code = error.code().value();
    const FailureHead head{static_cast<std::uint16_t>(code != 0 ? code : static_cast<int>(Errc::task_failed)),
                           static_cast<std::uint16_t>(error.effect())};
    const std::string cause = cause_of(error).substr(0, max_cause_size);
    RecycledVector<std::byte> message(sizeof head + cause.size());
    std::ranges::copy(std::as_bytes(std::span(cause)), std::ranges::copy(bytes_of(head), message.data()).out);
    const std::uint32_t own_code = error.application_code();
    std::ranges::copy(bytes_of(own_code).first(application_code_size(connection)),
                      std::back_inserter(message));
    return message;
}

std::optional<Error> decode_failure(const Connection& connection, ConstBytes message) {
    const std::size_t tail = application_code_size(connection), least = sizeof(FailureHead) + tail;
    if (message.size() < least || message.size() > least + max_cause_size) return std::nullopt;
    const std::uint32_t own_code = tail != 0 ? load_unaligned<std::uint32_t>(message.last(tail).data()) : 0;
    const auto head = load_unaligned<FailureHead>(message.data());
    // A later release may have more codes.
    const bool known = head.code != 0 && head.code <= static_cast<std::uint16_t>(Errc::task_failed);
    const std::string cause = printable(message.subspan(sizeof head, message.size() - least));
    return Session::of(connection)
        ->error(known ? static_cast<Errc>(head.code) : Errc::task_failed, cause)
        .with(head.effect == 0 ? Effect::none : Effect::unknown)
        .with_application_code(own_code);
}

bool send_at_once(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    return session.open() && session.messages.sender.send_at_once(contents, tag_of(kind, id), lane_of(kind));
}

Operation<void> send_data(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    if (const Error* error = session.refusal()) return session.refuse<void>(*error);
    try {
        return session.messages.sender.send(contents, tag_of(kind, id), lane_of(kind));
    } catch (const Exception& exception) {
        return session.refuse<void>(exception.error());
    }
}

Operation<void> send_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    if (!session.open()) return failed<void>(&session.host(), session.end_error());
    try {
        return session.messages.sender.send_regardless(contents, tag_of(kind, id), lane_of(kind));
    } catch (const Exception& exception) {
        return failed<void>(&session.host(), exception.error());
    }
}

void post_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents) noexcept {
    Operation<void> sent = send_control(connection, kind, id, contents);
    if (!sent.ready()) std::move(sent).detach();
}

Lease lend(const Connection& connection, const Attachment& attachment) {
    Session& session = *Session::of(connection);
    if (!session.open()) session.end_error().raise();
    const Range whole{0, attachment.memory.size()};
    return Internals::make<Lease>(session.leases.lender.lend(attachment.memory,
                                                             attachment.pages.value_or(std::span(&whole, 1)),
                                                             attachment.options, OwnedLease::Keeper::call));
}

Task<std::vector<RemoteRegion>> open_all(Connection connection, const CallFields& fields) {
    RecycledVector<Operation<RemoteRegion>> opens;
    for (std::size_t index = 0; index < fields.token_count(); ++index)
        opens.push_back(connection.open(fields.token(index)));
    std::vector<RemoteRegion> regions;
    for (Operation<RemoteRegion>& open : opens) regions.push_back(co_await open);
    co_return regions;
}

Message first_part(const Message& message, std::size_t size) {
    if (size <= Message::small_capacity) return Internals::make<Message>(message.bytes().first(size), Tag{});
    return Internals::make<Message>(Internals::buffer(message).slice(0, size), Tag{});
}

Task<Message> read_lent(Connection connection, RemoteRegion region) {
    Buffer contents = Session::of(connection)->host().pool().allocate(region.size(), Pool::Fill::anything);
    co_await connection.read(contents, std::move(region));
    co_return Internals::make<Message>(std::move(contents), Tag{});
}

}  // namespace belay::detail::rpc
