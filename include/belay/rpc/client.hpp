#pragma once

#include <belay/connection.hpp>
#include <belay/rpc/attachment.hpp>

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace belay::rpc {

/// The options of one call.
struct CallOptions {
    /// As Operation::timeout, but the server is told, and cancels the handler even if this end has stalled.
    Duration timeout = Duration::max();
    /// Up to 255 attachments are lent until the call ends.
    /// This only refers to the list, so put that in a named variable first. Also see 'g++ 12 and coroutines'
    /// in the manual.
    std::span<const Attachment> lend{};
};

/// A client's settings.
struct ClientOptions {
    /// A request up to this size is copied into a message. The server reads a larger one from where it is.
    std::size_t inline_limit = std::size_t{32} << 10;
    /// A larger reply fails its call with `too_large`.
    std::size_t max_reply_size = std::size_t{1} << 30;
};

/// A reply, with the memory that it lends.
struct Response {
    Message body;  ///< As Client::call would give it.
    /// What the handler lent, in its order. Each lease lasts until its region is released or handed back, or
    /// until its lifetime passes.
    std::vector<RemoteRegion> regions;
};

/// Calls the Server at the other end of a connection. It belongs to that connection's worker.
class BELAY_API Client {
public:
    /// An empty handle.
    Client() noexcept = default;
    /// The connection is kept for as long as a Client or a call is. It may have any number of Clients.
    /// Errors: invalid_argument for an empty connection.
    explicit Client(Connection connection, ClientOptions options = {});
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Runs the server's handler for `method`, and gives its reply. Any number of calls may be under way, and
    /// they finish in any order. All that the call lent is fenced before the server's answer is reported.
    /// Cancelling: cancels the handler. A Buffer and the attachments stay busy until they are fenced.
    /// Errors: what the handler returned; task_failed if it threw; unsupported for an unknown method;
    /// queue_full if the server is overloaded; refused if it is shutting down; too_large; those of
    /// Connection::lend.
    Operation<Message> call(std::string_view method, Buffer request, CallOptions options = {});
    /// As call(Buffer), with a copy of `request`, which is free again when the call returns.
    Operation<Message> call(std::string_view method, std::span<const std::byte> request,
                            CallOptions options = {});
    /// Makes a call with a copy of the text, or with no request.
    Operation<Message> call(std::string_view method, std::string_view request = {},
                            CallOptions options = {}) {
        return call(method, std::as_bytes(std::span(request)), options);
    }

    /// As call(Buffer), and also gives the memory that the reply lends, which call() would release.
    Operation<Response> borrow(std::string_view method, Buffer request, CallOptions options = {});
    /// As borrow(Buffer), with a copy of `request`.
    Operation<Response> borrow(std::string_view method, std::span<const std::byte> request,
                               CallOptions options = {});
    /// As borrow(Buffer), with a copy of the text, or with no request.
    Operation<Response> borrow(std::string_view method, std::string_view request = {},
                               CallOptions options = {}) {
        return borrow(method, std::as_bytes(std::span(request)), options);
    }

    /// The connection underneath; empty for an empty Client. Closing it fails the calls under way.
    Connection connection() const noexcept;

private:
    friend struct detail::Internals;

    detail::Ref<detail::RefCounted> state_;
    ClientOptions options_;
};

}  // namespace belay::rpc
