#pragma once

#include <belay/buffer.hpp>
#include <belay/connection.hpp>
#include <belay/operation.hpp>

#include <cstddef>
#include <span>
#include <string_view>

namespace belay {

/// An ordered stream of bytes each way, over a Connection. Releasing the last handle is close_write(); it
/// also discards all input, and lets go of the connection once the writes have gone.
///
/// There is one read at a time: another fails with `invalid_argument` until the last has failed, been awaited
/// or been dropped. Besides the errors listed, operations fail as those of a Connection do.
class BELAY_API Stream {
public:
    /// An empty handle. Copies of any other share one stream.
    Stream() noexcept = default;
    /// Takes over the messages of `connection`, as the peer must too. Its other operations stay usable.
    /// Errors: invalid_argument for an empty handle.
    explicit Stream(Connection connection);
    /// False for an empty handle.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Puts as many bytes as have arrived and fit, and at least one, at the start of `into`, and gives their
    /// number. It gives 0 at the end of the stream, and only then.
    /// Cancelling: loses no byte, even if the operation was ready. `into` is free at once.
    /// Errors: peer_lost if the connection ends before the stream does, once all that had arrived is read;
    /// protocol_error if the peer is no Stream; invalid_argument if `into` has no room.
    Operation<std::size_t> read_some(Buffer into);
    /// Fills `into`. If it fails, `into` is untouched and what had arrived is left for the next read.
    /// Cancelling: loses no byte, and leaves `into` untouched unless the operation was ready. One that is
    /// ready has already filled `into`, even if it is never awaited; the next read then gets the same bytes.
    /// Errors: closed if the stream ends first; peer_lost and protocol_error as for read_some().
    Operation<void> read_exactly(Buffer into);

    /// Appends any number of bytes, waiting while the peer has too much unread. Writes go in the order of
    /// their calls, and never mix. Succeeds when the source may be reused; close() tells that it arrived.
    /// Cancelling: with Effect::none nothing of it goes. Otherwise all of it does, for as long as the
    /// connection lasts, and a Buffer stays busy meanwhile.
    /// Errors: closed after close_write().
    Operation<void> write(Buffer bytes);
    /// As write(Buffer), with a copy of `bytes`, which are free again when the call returns.
    Operation<void> write(std::span<const std::byte> bytes);
    /// Writes a copy of the text.
    Operation<void> write(std::string_view bytes) { return write(std::as_bytes(std::span(bytes))); }

    /// Ends the stream to the peer, after the writes made so far. Reading goes on.
    /// Errors: invalid_argument for an empty handle.
    void close_write();
    /// Calls close_write(), discards unread input, closes the connection, and succeeds when the peer's
    /// library has everything written. Like a write, it waits while the peer has too much unread. If nothing
    /// moves for Options::peer_timeout, the peer's library is made to take the rest, provided that this is at
    /// most a quarter of the largest message, or that no handle of the stream or its connection is left.
    /// Cancelling: stops only the wait. To give up on the peer, abort() the connection.
    /// Errors: out_of_memory or closed if the peer's memory limits then have no room for the rest.
    Operation<void> close();

    /// Use this for leases, one-sided operations, info() and abort(), but not for messages.
    Connection connection() const noexcept;

private:
    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
