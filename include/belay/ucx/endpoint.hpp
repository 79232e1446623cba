#pragma once

#include <belay/buffer.hpp>
#include <belay/message.hpp>
#include <belay/operation.hpp>
#include <belay/ucx/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace belay::ucx {

/// How the data of an active message travels.
enum class Protocol {
    automatic,   ///< UCX chooses by size.
    eager,       ///< With the header.
    rendezvous,  ///< Only when the receiver asks for it, and straight into the receiver's buffer.
};

/// Settings of one Endpoint::am_send.
struct AmOptions {
    Protocol protocol = Protocol::automatic;  ///< The receiver's calls are the same for each.
    bool reply = false;                       ///< Whether the receiver is told which endpoint to reply on.
};

/// What Endpoint::fetch does to a word.
enum class Atomic {
    add,       ///< Adds the operand.
    exchange,  ///< Stores the operand.
    bit_and,   ///< Keeps the bits that the operand has.
    bit_or,    ///< Sets the bits that the operand has.
    bit_xor,   ///< Flips the bits that the operand has.
};

/// A UCP endpoint, with nothing of Belay's on the wire. It keeps its context open. Dropping the last handle
/// closes it, within Options::linger.
///
/// Calls that return an Operation fail through it, and the others throw. Besides the errors listed, that can
/// be with what ended the endpoint or, given an empty handle, with `invalid_argument`. UCX does not tell a
/// peer that closed from one that died, so both are `peer_lost`.
class BELAY_API Endpoint {
public:
    /// An empty handle. Context and ConnectionRequest give the others, and copies share one.
    Endpoint() noexcept = default;
    /// False for an empty handle. It stays true after the endpoint has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }
    /// Whether the two are handles of one endpoint, or both empty.
    bool operator==(const Endpoint& other) const noexcept { return state_.get() == other.state_.get(); }

    // A send or a put succeeds once its buffers may be reused, which says nothing of delivery: see flush().
    // A span of buffers counts as their bytes in a row.
    // Cancelling: UCX cannot take work back. It may still happen, and its buffers are busy until it is over.
    // Errors: buffer_busy, queue_full, out_of_memory, unsupported, device_error.

    /// Sends one message, which the peer's UCP worker matches by its tag. A large one waits for that match.
    Operation<void> tag_send(const Buffer& message, Tag tag);
    /// The same, gathered from several buffers.
    Operation<void> tag_send(std::span<const Buffer> message, Tag tag);
    /// Appends bytes to the endpoint's stream.
    Operation<void> stream_send(const Buffer& bytes);
    /// The same, gathered from several buffers.
    Operation<void> stream_send(std::span<const Buffer> bytes);
    /// Sends an active message to the peer's handler for `id`. `header` is copied before the call returns.
    /// Errors: also too_large beyond Context::max_am_header().
    Operation<void> am_send(std::uint16_t id, std::span<const std::byte> header, const Buffer& data,
                            AmOptions options = {});
    /// The same, gathered from several buffers, or with no data.
    Operation<void> am_send(std::uint16_t id, std::span<const std::byte> header,
                            std::span<const Buffer> data = {}, AmOptions options = {});

    // Nothing at this end can check `address`. Over TCP, the peer's UCX does not either.

    /// Copies `local` to `address` in the peer's memory. Later work may overtake it, unless you flush().
    Operation<void> put(const Buffer& local, std::uint64_t address, const RemoteKey& key);
    /// Fills `local` from `address` in the peer's memory.
    /// Errors: also access_denied for read-only memory.
    Operation<void> get(const Buffer& local, std::uint64_t address, const RemoteKey& key);
    /// Changes a word of 8 bytes atomically, and gives its previous value.
    /// Errors: also misaligned; unsupported where UCX would fail the endpoint instead, as docs/ucx.md lists.
    Operation<std::uint64_t> fetch(Atomic what, std::uint64_t address, const RemoteKey& key,
                                   std::uint64_t operand);
    /// Stores `desired` in a word of 8 bytes if that holds `expected`, and gives its previous value.
    /// Errors: those of fetch().
    Operation<std::uint64_t> compare_exchange(std::uint64_t address, const RemoteKey& key,
                                              std::uint64_t expected, std::uint64_t desired);
    /// Succeeds once the puts, gets and atomics that were submitted before it are complete at the peer.
    Operation<void> flush();

    /// Unpacks what the peer got from ucp_rkey_pack. UCX trusts these bytes, and may crash on false ones.
    /// Errors: invalid_argument if there are none, or UCX refuses them.
    [[nodiscard]] RemoteKey unpack_key(std::span<const std::byte> packed);

    // The stream has one receive at a time: take its result, or destroy it, before you start the next.
    // Cancelling: loses nothing, and `into` is free at once.
    // Errors: invalid_argument during another; buffer_busy, access_denied. What ended the endpoint comes only
    // when too few bytes are left.

    /// Fills the whole of `into` with the stream's next bytes.
    Operation<void> stream_receive(const Buffer& into);
    /// Waits for at least one byte, unless `into` has no room, and gives how many it has put there.
    Operation<std::size_t> stream_receive_some(const Buffer& into);

    /// Succeeds once the endpoint has ended, whatever the cause.
    /// Cancelling: stops only the wait.
    Operation<void> ended();
    /// Takes no more work, waits for what was submitted, flushes, and disconnects.
    /// Cancelling: stops only the wait.
    /// Errors: what ended the endpoint, if that came before a flush had confirmed all of its work.
    Operation<void> close();
    /// Disconnects now, and fails all that is unfinished. Those buffers are busy until UCX lets go of them.
    /// With ErrorHandling::none, UCX cannot stop that work, so the peer sees the end only once it is over.
    void abort() noexcept;

private:
    friend struct detail::Internals;
    explicit Endpoint(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::ucx
