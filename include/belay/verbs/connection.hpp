#pragma once

#include <belay/buffer.hpp>
#include <belay/lease.hpp>
#include <belay/operation.hpp>
#include <belay/verbs/queue_pair.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace belay::verbs {

/// A place in the peer's memory. Only the peer's device can check it, and a wrong one ends the connection.
struct RemoteAddress {
    std::uint64_t address = 0;  ///< As the peer registered it: usually a pointer of its process.
    std::uint32_t key = 0;      ///< The `rkey` of its registration or window.

    /// `offset` bytes further on, under the same key.
    RemoteAddress at(std::uint64_t offset) const noexcept { return {address + offset, key}; }
};

/// 32 bits that travel with a send or a write. Belay converts them to and from network byte order.
using Immediate = std::optional<std::uint32_t>;

/// A posted buffer, given back because the peer sent, or wrote with an immediate.
struct Received {
    Buffer buffer;          ///< Whole, as it was posted, and so ready to be posted again.
    std::size_t size = 0;   ///< Of the message at the start of `buffer`, or of the write.
    Immediate immediate{};  ///< Always there for a write.
    bool is_write = false;  ///< If so, the bytes are in exposed memory, and `buffer` is untouched.

    /// The bytes of `buffer` that the message filled. Empty for a write.
    std::span<const std::byte> message() const { return buffer.bytes().first(is_write ? 0 : size); }
};

/// Memory that a key reaches, and that is held until it is withdrawn. Destroying it withdraws it, as does the
/// end of its connection.
class BELAY_API Exposure {
public:
    /// An empty handle. Connection::expose gives the others.
    Exposure() noexcept = default;
    /// Leaves the other handle empty.
    Exposure(Exposure&&) noexcept = default;
    /// Withdraws what this exposed.
    Exposure& operator=(Exposure&& other) noexcept;
    /// Withdraws it.
    ~Exposure();
    /// False when empty, and once it is withdrawn.
    explicit operator bool() const noexcept;

    /// What the peer needs to reach the first byte. Zeros for an empty handle.
    RemoteAddress remote() const noexcept;
    /// Once this returns, no byte is read or written through the key, not even by a transfer that is
    /// half-way. The peer is not asked; if it uses the key again, its device and ours end the connection.
    /// Should the device refuse to drop the key, the memory stays busy for good.
    void withdraw() noexcept;

private:
    friend struct detail::Internals;
    explicit Exposure(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// One reliable queue pair, with nothing of Belay's on the wire. It starts unconnected, so that receives can
/// be posted and memory exposed first. Dropping the last handle closes it, within Options::linger.
///
/// Work goes to the device in the order submitted, once it is connected and there is room. Any failure that
/// the device reports ends the connection, and fails all that is unfinished with the same cause.
///
/// Calls that return an Operation fail through it, and the others throw. Besides the errors listed, that can
/// be with what ended the connection or, given an empty handle, with `invalid_argument`.
class BELAY_API Connection {
public:
    /// An empty handle. <belay/verbs/connect.hpp> gives the others, and copies share one.
    Connection() noexcept = default;
    /// False for an empty handle. It stays true after the connection has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    // Connecting. Which call applies depends on where the connection came from; the others are
    // `invalid_argument`.

    /// After resolve(). Sends up to 56 bytes of private data, and waits for the peer to accept.
    /// Cancelling: ends the connection.
    /// Errors: refused, timed_out, too_large, unsupported.
    Operation<void> connect(std::span<const std::byte> private_data = {});
    /// After Listener::next_request(). Answers with up to 196 bytes, and waits for the peer to confirm.
    /// Cancelling: ends the connection.
    /// Errors: refused if the peer gave up; timed_out, too_large, unsupported.
    Operation<void> accept(std::span<const std::byte> private_data = {});
    /// After Listener::next_request(). Answers with up to 148 bytes, and ends the connection.
    /// Errors: too_large.
    void reject(std::span<const std::byte> private_data = {});
    /// After open(). The peer has to do the same with our endpoint().
    /// Errors: invalid_argument, unsupported, device_error.
    void connect_to(const Endpoint& peer);
    /// After open(). What the peer passes to its connect_to(), or to ibv_modify_qp.
    Endpoint endpoint() const;

    /// What came with the peer's request, acceptance or rejection, padded with zeros to the most there can
    /// be. Empty until then, and after open(). The bytes last for as long as a handle does.
    std::span<const std::byte> private_data() const noexcept;
    /// "HOST:PORT". Empty after open().
    std::string peer_address() const;

    // Receiving.

    /// Gives `buffer` to the device, for one message or one write with an immediate. It is busy until that
    /// comes or the connection ends, as a device never gives one back. A longer message ends the connection.
    /// Errors: queue_full beyond VerbsOptions::receive_queue_depth; buffer_busy, access_denied,
    /// out_of_memory.
    void post_receive(const Buffer& buffer);
    /// The oldest posted buffer that has not been given back, once it is used.
    /// Cancelling: loses nothing, and the buffer stays posted.
    /// Errors: closed, peer_lost, too_large, device_error, each after all that had arrived.
    Operation<Received> receive();

    // Each of these is one work request, and succeeds when the peer's device has acknowledged it. A span of
    // up to VerbsOptions::scatter_entries buffers counts as their bytes in a row.
    // Cancelling: if the device has it, its buffers stay busy until it is over, and it may still happen.
    // Errors: buffer_busy, too_large, queue_full, out_of_memory, unsupported; and, ending the connection,
    // access_denied, timed_out if the peer posts no receive, closed, peer_lost, protocol_error, device_error.

    /// Sends one message, into the oldest receive that the peer has posted.
    Operation<void> send(const Buffer& message, Immediate immediate = {});
    /// The same, gathered from several buffers.
    Operation<void> send(std::span<const Buffer> message, Immediate immediate = {});
    /// Copies `local` to `remote`. With an immediate, it also uses up one of the peer's receives.
    Operation<void> write(const Buffer& local, RemoteAddress remote, Immediate immediate = {});
    /// The same, gathered from several buffers.
    Operation<void> write(std::span<const Buffer> local, RemoteAddress remote, Immediate immediate = {});
    /// Fills `local` from `remote`. Later work may pass it, so await it before you change those bytes or tell
    /// the peer that it may.
    Operation<void> read(const Buffer& local, RemoteAddress remote);
    /// The same, scattered over several buffers.
    Operation<void> read(std::span<const Buffer> local, RemoteAddress remote);
    /// Adds to a word of 8 bytes, and gives its previous value.
    /// Errors: also misaligned.
    Operation<std::uint64_t> fetch_add(RemoteAddress word, std::uint64_t addend);
    /// Stores `desired` in a word of 8 bytes if that holds `expected`, and gives its previous value.
    /// Errors: also misaligned.
    Operation<std::uint64_t> compare_exchange(RemoteAddress word, std::uint64_t expected,
                                              std::uint64_t desired);

    /// Registers `memory` under a key of its own, which every connection on the device honours.
    /// Errors: buffer_busy, access_denied, out_of_memory; invalid_argument if it has no bytes; unsupported
    /// for Access::all without atomics.
    [[nodiscard]] Exposure expose(Buffer memory, Access access = Access::read_write);

    /// Asks the device. It still answers after the connection has ended.
    /// Errors: device_error.
    QueuePairState state() const;

    /// Takes no more work, waits for what was submitted, and disconnects.
    /// Cancelling: stops only the wait.
    /// Errors: what ended the connection, if that cost any of this work.
    Operation<void> close();
    /// Disconnects now. When it returns, the device has let go of every buffer. Should the device refuse to
    /// destroy the queue pair, the buffers that were posted stay busy for good.
    void abort() noexcept;

private:
    friend struct detail::Internals;
    explicit Connection(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::verbs
