#pragma once

#include <belay/ucx/endpoint.hpp>

#include <cstddef>
#include <span>

namespace belay::ucx {

/// An active message whose header has arrived. By rendezvous, its data waits at the sender until it is read.
/// Destroying the message unread drops the data, and the sender's operation succeeds all the same.
class BELAY_API ActiveMessage {
public:
    /// An empty handle. Context::am_receive gives the others.
    ActiveMessage() noexcept = default;
    /// Leaves the other handle empty.
    ActiveMessage(ActiveMessage&&) noexcept = default;
    /// Drops the message that this was.
    ActiveMessage& operator=(ActiveMessage&&) noexcept = default;
    /// A read that has begun goes on.
    ~ActiveMessage() = default;
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The header. It lasts as long as the handle.
    std::span<const std::byte> header() const noexcept;
    /// The size of the data in bytes.
    std::size_t size() const noexcept;
    /// Whether the data comes by rendezvous.
    bool is_rendezvous() const noexcept;
    /// The endpoint to reply on. It is empty unless the sender asked for a reply, and this context had an
    /// endpoint to it when the message arrived.
    Endpoint sender() const;

    /// Gives the data, in memory of the worker's pool.
    /// Cancelling: loses nothing, so you can read again.
    /// Errors: too_large beyond Options::max_message_size; out_of_memory, peer_lost, closed; invalid_argument
    /// if the data has been read, or is being read.
    Operation<Buffer> read();
    /// Puts the data at the start of `into`, and gives that part of it. Leave `into` alone until you have
    /// taken the result or destroyed the operation.
    /// Cancelling: loses nothing. If the data has begun to arrive, `into` is busy until all of it has.
    /// Errors: those of read(), with too_large if it does not fit; buffer_busy, access_denied.
    Operation<Buffer> read(const Buffer& into);

private:
    friend struct detail::Internals;
    explicit ActiveMessage(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::ucx
