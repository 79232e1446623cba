#pragma once

#include <belay/connection.hpp>
#include <belay/rpc/attachment.hpp>
#include <belay/task.hpp>

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace belay::rpc {

/// One call, as its handler gets it.
class Request {
public:
    /// The server makes these. Make one yourself to test a handler.
    explicit Request(Message body = {}, Connection connection = {},
                     Duration timeout = Duration::max()) noexcept
        : body(std::move(body)), connection(std::move(connection)), timeout(timeout) {}

    /// All of the request, however it travelled.
    Message body;
    /// What the caller lent, in its order. The leases end with the call.
    std::vector<RemoteRegion> regions;
    /// The connection to the caller, for reading and writing `regions`.
    Connection connection;
    /// The caller's CallOptions::timeout, which counts from the call's arrival.
    Duration timeout;
};

/// What a handler returns: bytes, which may be none, or an Error for the call to fail with.
class Reply {
public:
    /// An empty reply.
    Reply() noexcept = default;
    /// A large Buffer is not copied: the caller reads it from where it is.
    Reply(Buffer contents) noexcept : buffer_(std::move(contents)) {}
    /// As Reply(Buffer), for a received message such as the request.
    Reply(Message contents) {
        if (contents.size() > Message::small_capacity) {
            buffer_ = std::move(contents).buffer();
        } else if (contents) {
            bytes_.assign(contents.bytes().begin(), contents.bytes().end());
        }
    }
    /// A copy of `contents`.
    Reply(std::span<const std::byte> contents) : bytes_(contents.begin(), contents.end()) {}
    /// A copy of the text.
    template <std::convertible_to<std::string_view> Text>
    Reply(const Text& contents) : Reply(as_bytes(contents)) {}
    /// The caller gets its code, its effect and the start of its message. An Error that you make has
    /// Effect::none, which says that the call is safe to repeat, unless it is given another. One that you
    /// pass on from a failed operation becomes Effect::unknown, unless you vouch for it by
    /// `with(Effect::none)`.
    Reply(const Error& error) : state_(std::make_unique<Error>(detail::EffectScope::passed_on(error))) {}

    /// Also lends memory, up to 255 times, for Client::borrow to give. The lease outlasts the call: it ends
    /// when the caller lets go, or with its lifetime or the connection. A reply that is an Error lends
    /// nothing.
    Reply& lend(const Attachment& attachment) & {
        attachments_.push_back(attachment.standalone());
        return *this;
    }
    Reply&& lend(const Attachment& attachment) && { return std::move(lend(attachment)); }

private:
    friend struct detail::Internals;

    static std::span<const std::byte> as_bytes(std::string_view text) noexcept {
        return std::as_bytes(std::span(text));
    }

    // At most one is in use.
    Buffer buffer_;
    detail::RecycledVector<std::byte> bytes_;
    std::unique_ptr<Error> state_;

    std::vector<Attachment> attachments_;
};

/// Answers one call. The Request and the handler itself, with a lambda's captures, outlive the task.
/// The task is destroyed if the call is cancelled or times out, or the connection ends.
using Handler = std::function<Task<Reply>(Request&&)>;

}  // namespace belay::rpc
