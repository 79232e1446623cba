#include "layers/rpc/protocol.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/session.hpp"

#include <algorithm>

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

RecycledVector<std::byte> encode_failure(const Error& error) {
    const int code = error.code().value();
    const FailureHead head{static_cast<std::uint16_t>(code != 0 ? code : static_cast<int>(Errc::task_failed)),
                           static_cast<std::uint16_t>(error.effect())};
    const std::string cause = cause_of(error).substr(0, max_cause_size);
    RecycledVector<std::byte> message(sizeof head + cause.size());
    std::ranges::copy(std::as_bytes(std::span(cause)), std::ranges::copy(bytes_of(head), message.data()).out);
    return message;
}

std::optional<Error> decode_failure(ConstBytes message) {
    if (message.size() < sizeof(FailureHead) || message.size() > sizeof(FailureHead) + max_cause_size)
        return std::nullopt;
    const auto head = load_unaligned<FailureHead>(message.data());
    // A later release may have more codes.
    const bool known = head.code != 0 && head.code <= static_cast<std::uint16_t>(Errc::task_failed);
    return Error(known ? static_cast<Errc>(head.code) : Errc::task_failed,
                 printable(message.subspan(sizeof head)), head.effect == 0 ? Effect::none : Effect::unknown);
}

bool send_at_once(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    return session.open() && session.messages.sender.send_at_once(contents, tag_of(kind, id), lane_of(kind));
}

Operation<void> send_data(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    if (const Error* error = session.refusal()) return session.refuse<void>(*error);
    return send_control(connection, kind, id, contents);
}

Operation<void> send_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents) {
    Session& session = *Session::of(connection);
    if (!session.open()) return failed<void>(&session.host(), session.end_error());
    try {
        return session.messages.sender.send(contents, tag_of(kind, id), lane_of(kind));
    } catch (const Exception& exception) {
        return failed<void>(&session.host(), exception.error());
    }
}

void post_control(const Connection& connection, Kind kind, CallId id, ConstBytes contents) noexcept {
    Operation<void> sent = send_control(connection, kind, id, contents);
    if (!sent.ready()) std::move(sent).detach();
}

Task<Message> read_lent(Connection connection, RemoteRegion region) {
    Buffer contents = Session::of(connection)->host().pool().allocate(region.size(), Pool::Fill::anything);
    co_await connection.read(contents, std::move(region));
    co_return Internals::make<Message>(std::move(contents), Tag{});
}

}  // namespace belay::detail::rpc
