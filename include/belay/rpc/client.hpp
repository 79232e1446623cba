#pragma once

#include <belay/connection.hpp>

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace belay::rpc {

/// Memory that a call lends to its handler, which finds it in Request::regions. A write to it that asks to
/// notify gives its value to the caller's Connection::notification().
class Attachment {
public:
    /// Lends all of `memory`.
    Attachment(Buffer memory, LeaseOptions options) noexcept : memory(std::move(memory)), options(options) {}
    /// Lends just `pages`, which the handler sees as one region. The list is read when the call is made,
    /// so it must last until then.
    Attachment(Buffer memory, std::span<const Range> pages, LeaseOptions options) noexcept
        : memory(std::move(memory)), pages(pages), options(options) {}
    /// Keeps a copy of a list that is a temporary.
    template <std::convertible_to<std::span<const Range>> Pages>
        requires(!std::ranges::borrowed_range<Pages>)
    Attachment(Buffer memory, Pages&& pages, LeaseOptions options) : Attachment(std::move(memory), options) {
        keep(std::forward<Pages>(pages));
    }
    /// Keeps a copy of a list that is written in double braces, as for a span.
    Attachment(Buffer memory, std::initializer_list<std::initializer_list<Range>> pages, LeaseOptions options)
        : Attachment(std::move(memory), options) {
        std::vector<Range> list;
        for (const std::initializer_list<Range>& part : pages) list.insert(list.end(), part);
        keep(list);
    }

    Buffer memory;                                ///< Kept alive until the call's lease is fenced.
    std::optional<std::span<const Range>> pages;  ///< Without these, all of it is lent.
    LeaseOptions options;                         ///< As for Connection::lend.

private:
    void keep(std::span<const Range> list) {
        kept_pages_ = std::make_shared<const std::vector<Range>>(list.begin(), list.end());
        pages = *kept_pages_;
    }

    std::shared_ptr<const std::vector<Range>> kept_pages_;
};

/// The options of one call.
struct CallOptions {
    /// As Operation::timeout, but the server is told, and cancels the handler even if this end has stalled.
    Duration timeout = Duration::max();
    /// Up to 255 attachments are lent until the call ends.
    /// Put the list in a named variable first: see 'g++ 12 and coroutines' in the manual.
    std::span<const Attachment> lend{};
};

/// A client's settings.
struct ClientOptions {
    /// A request up to this size is copied into a message. The server reads a larger one from where it is.
    std::size_t inline_limit = std::size_t{32} << 10;
    /// A larger reply fails its call with `too_large`.
    std::size_t max_reply_size = std::size_t{1} << 30;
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

    /// The connection underneath; empty for an empty Client. Closing it fails the calls under way.
    Connection connection() const noexcept;

private:
    detail::Ref<detail::RefCounted> state_;
    ClientOptions options_;
};

}  // namespace belay::rpc
