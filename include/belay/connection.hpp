#pragma once

#include <belay/buffer.hpp>
#include <belay/lease.hpp>
#include <belay/message.hpp>
#include <belay/operation.hpp>
#include <belay/stats.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace belay {

/// One part of a scattered write or read.
struct Segment {
    std::size_t local_offset, remote_offset, size;  ///< In bytes, from the start of each handle.
};

/// The options of a write.
struct WriteOptions {
    std::optional<std::uint32_t> notify{};  ///< The owner gets this once all of the write has landed.
};

/// What the handshake settled.
struct ConnectionInfo {
    std::string transport;             ///< "shm", "tcp", "verbs", "ucx", "ofi" or "sim".
    std::string peer;                  ///< The peer's handshake address, as "HOST:PORT".
    std::vector<std::string> devices;  ///< This end's RDMA devices, whether or not each is up.
    std::string reason;                ///< Why this transport, and why not the ones before it.
    std::string greeting{};            ///< What the connecting end gave to Worker::connect.
    Fence fence = Fence::owner;        ///< That of this end's ordinary leases. Lease::fence() has any one's.
};

/// A reliable, ordered connection to one peer. Releasing the last handle closes it in the background.
///
/// Every span and string argument is copied before the call returns. Besides the errors listed, any
/// operation can fail with `closed`, `peer_lost`, `queue_full` or, given an empty handle,
/// `invalid_argument`; and any that takes a Buffer with `buffer_busy`.
class BELAY_API Connection {
public:
    /// An empty handle. Worker::connect and Listener::accept give the others, and copies share one.
    Connection() noexcept = default;
    /// False for an empty handle. It stays true after the connection has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }
    /// Whether both are handles of one end of one connection, or both are empty.
    bool operator==(const Connection& other) const noexcept { return state_.get() == other.state_.get(); }

    // Messages arrive whole, once and in order.

    /// Sends one message, waiting while the peer has too much unread. Succeeds when the source may be
    /// reused; close() tells that it arrived.
    /// Cancelling: it arrives whole or not at all, and a Buffer stays busy while it goes.
    /// Errors: too_large.
    Operation<void> send(const Buffer& message, Tag tag = {});
    /// As send(const Buffer&), and leaves `message` empty.
    Operation<void> send(Buffer&& message, Tag tag = {});
    /// The signature of version 0.1, for a program that takes its address. No call chooses it.
    template <std::same_as<Buffer> ByValue>
    Operation<void> send(ByValue message, Tag tag) {
        return send(std::move(message), tag);
    }
    /// As send(const Buffer&), with the parts joined into one message.
    /// Put the list in a named variable first: see 'g++ 12 and coroutines' in the manual.
    Operation<void> send(std::span<const Buffer> gather, Tag tag = {});
    /// As send(const Buffer&), with a copy of `message`, which is free again when the call returns.
    Operation<void> send(std::span<const std::byte> message, Tag tag = {});
    /// Sends a copy of the text.
    Operation<void> send(std::string_view message, Tag tag = {}) {
        return send(std::as_bytes(std::span(message)), tag);
    }

    /// Gives the oldest message not yet taken.
    /// Cancelling: loses nothing, even if the operation was ready.
    /// Errors: closed or peer_lost, once all that had arrived has been taken.
    Operation<Message> receive();
    /// As receive(), for the oldest whose tag matches. It is served before waiting receives without a filter.
    Operation<Message> receive(TagFilter filter);
    /// As receive(), but the message is the start of `destination`. One that has not begun to arrive goes
    /// straight there. Leave the memory alone until you have the result, or have dropped the operation.
    /// Cancelling: loses nothing, and frees the memory at once. What had arrived there is copied out.
    /// Errors: too_large if the message does not fit, which leaves it unread; access_denied.
    Operation<Message> receive_into(Buffer destination);
    /// As receive_into(Buffer), for the oldest whose tag matches.
    Operation<Message> receive_into(Buffer destination, TagFilter filter);
    /// As receive(), and adds those that have arrived after it, up to `most` in all.
    Operation<std::vector<Message>> receive_batch(std::size_t most);
    /// As receive_batch(std::size_t), for those whose tag matches.
    Operation<std::vector<Message>> receive_batch(std::size_t most, TagFilter filter);
    /// Returns a message that has already arrived, if there is one. It does not poll.
    std::optional<Message> try_receive();

    // One-sided operations. Those that are in flight together are unordered.

    /// Copies `local` to the start of `remote`; on success the bytes are in place.
    /// Cancelling: `local` stays busy until the transport lets go, and any part may have landed.
    /// Errors: out_of_bounds, access_denied, revoked.
    Operation<void> write(Buffer local, RemoteRegion remote, WriteOptions options = plain_write);
    /// Fills `local` from the start of `remote`.
    /// Cancelling: `local` stays busy until the transport lets go, and any part may have been filled.
    /// Errors: out_of_bounds, access_denied, revoked.
    Operation<void> read(Buffer local, RemoteRegion remote);
    /// As write(), for just the segments. Only they become busy.
    Operation<void> write_segments(Buffer local, RemoteRegion remote, std::span<const Segment> segments,
                                   WriteOptions options = {});
    /// As read(), for just the segments. Only they become busy.
    Operation<void> read_segments(Buffer local, RemoteRegion remote, std::span<const Segment> segments);

    /// Adds atomically to the first 8 bytes of `word`, which needs Access::all, and gives the previous value.
    /// Cancelling: with Effect::unknown, it may have been applied.
    /// Errors: out_of_bounds, access_denied, misaligned, revoked.
    Operation<std::uint64_t> fetch_add(RemoteRegion word, std::uint64_t addend);
    /// As fetch_add(), but stores `desired` if the word holds `expected`. A result of `expected` says so.
    Operation<std::uint64_t> compare_exchange(RemoteRegion word, std::uint64_t expected,
                                              std::uint64_t desired);

    /// Succeeds once every earlier send and one-sided operation, abandoned ones too, is over.
    /// Cancelling: stops only the wait.
    Operation<void> flush();

    // Lending.

    /// Lets this peer, and no other, reach `memory`. The lease keeps it alive until it is fenced.
    /// Cancelling: leaves nothing behind.
    /// Errors: access_denied for writable access to read-only memory; unsupported; out_of_memory.
    Operation<Lease> lend(Buffer memory, LeaseOptions options = {});
    /// As lend(), for just `pages`, which the peer sees as one contiguous region.
    /// Errors: also out_of_bounds.
    Operation<Lease> lend_pages(Buffer memory, std::span<const Range> pages, LeaseOptions options = {});
    /// As lend(), for several buffers, which the peer sees as one contiguous region. It can be native only if
    /// they are all slices of one allocation or adoption.
    /// Put the list in a named variable first: see 'g++ 12 and coroutines' in the manual.
    /// Errors: also invalid_argument for an empty list.
    Operation<Lease> lend_buffers(std::span<const Buffer> buffers, LeaseOptions options = {});
    /// Gives the memory that the peer lent under `token`.
    /// Cancelling: leaves nothing behind, and the token can still be opened.
    /// Errors: revoked.
    Operation<RemoteRegion> open(Token token);

    // In the calls below, the library keeps the lease and carries the token.

    /// Lends `memory` until the peer releases it or hands it back; the peer gets it from receive_region().
    /// Cancelling: it arrives or it does not, as the Effect says.
    /// Errors: those of lend(); revoked if its lifetime passes while the peer has too many unread.
    Operation<void> offer(Buffer memory, LeaseOptions options = {});
    /// Gives the next region that the peer offered.
    /// Cancelling: loses nothing.
    Operation<RemoteRegion> receive_region();
    /// Has the peer allocate zeroed memory, aligned to 64 bytes, and lend it to us.
    /// Cancelling: leaves nothing behind.
    /// Errors: out_of_memory beyond the peer's limits; access_denied beyond its
    /// Options::max_requested_access; unsupported.
    Operation<RemoteRegion> request_region(std::size_t size, LeaseOptions options = {});
    /// Waits for the region's operations, then returns all of it to the owner's receive_buffer().
    /// Every copy and slice of the handle ends with it.
    /// Cancelling: with Effect::none the region stays usable.
    /// Errors: revoked.
    Operation<void> hand_back(RemoteRegion region);
    /// Gives the next buffer that the peer handed back, already fenced. Memory lent with a Lease waits here
    /// only for as long as that Lease exists.
    /// Cancelling: loses nothing.
    Operation<Buffer> receive_buffer();
    /// Gives the value of the next notifying write into a lease that the library keeps.
    /// Cancelling: loses nothing.
    Operation<std::uint32_t> notification();

    /// Finishes what was submitted, ends our leases and discards our unread input. Succeeds when the peer's
    /// library has everything sent. Sends that the peer's memory limits have no room for fail with `closed`.
    /// Cancelling: stops only the wait.
    /// Errors: out_of_memory if such a send was detached; closed if the peer's close cut detached work short.
    Operation<void> close();
    /// Ends the connection now. Pending operations fail with `cancelled`, and the peer sees `peer_lost`.
    void abort() noexcept;

    /// How far the connection has come, as far as this worker has heard.
    enum class State {
        open,     ///< It takes new work.
        closing,  ///< This end has closed it, and is finishing what was submitted.
        ended,    ///< Nothing more will be sent or arrive. What had arrived may still be unread.
    };
    /// Returns `ended` for an empty handle.
    State state() const noexcept;
    /// Succeeds once state() is `ended`, with the error that new work gets: `closed` or `peer_lost`, as a
    /// rule. It does not keep the connection open. Cancelling: stops only the wait.
    Operation<Error> ended();

    /// The transport and the peer. It is valid for as long as the handle, and blank for an empty one.
    const ConnectionInfo& info() const noexcept;
    /// Returns ConnectionStats::totals alone, in constant time.
    Counters counters() const noexcept;
    /// Returns the current figures, which are zero for an empty handle. It takes time in proportion to the
    /// operations and leases that it counts.
    ConnectionStats stats() const noexcept;
    /// Returns each rail's state and share of the work. It is empty unless there are several: see
    /// VerbsOptions::devices.
    std::vector<RailStats> rails() const;

private:
    // It equals `{}`, of which a caller would store one byte and then load eight. That stalls the processor.
    static const WriteOptions plain_write;

    friend struct detail::Internals;
    explicit Connection(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay
