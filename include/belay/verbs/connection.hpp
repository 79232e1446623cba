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
struct Remote {
    std::uint64_t address = 0;
    std::uint32_t key = 0;

    Remote at(std::uint64_t offset) const noexcept { return {address + offset, key}; }
};

/// 32 bits that travel with a send or a write. Belay converts them to and from network byte order.
using Immediate = std::optional<std::uint32_t>;

/// A posted buffer, given back because the peer sent, or wrote with an immediate.
struct Received {
    Buffer buffer;     ///< Whole, as it was posted, and so ready to be posted again.
    std::size_t size;  ///< Of the message at the start of `buffer`, or of the write.
    Immediate immediate;
    bool is_write;  ///< If so, the bytes are in exposed memory, and `buffer` is untouched.

    /// Empty for a write.
    std::span<const std::byte> message() const { return buffer.bytes().first(is_write ? 0 : size); }
};

/// Memory that a key reaches, and that is held until it is withdrawn. Destroying it withdraws it, as does the
/// end of its connection.
class BELAY_API Exposure {
public:
    Exposure() noexcept = default;
    Exposure(Exposure&&) noexcept = default;
    Exposure& operator=(Exposure&& other) noexcept;
    ~Exposure();
    /// False when empty, and once it is withdrawn.
    explicit operator bool() const noexcept;

    /// What the peer needs to reach the first byte.
    Remote remote() const noexcept;
    /// Once this returns, no byte is read or written through the key, not even by a transfer that is
    /// half-way. The peer is not asked; if it uses the key again, its device and ours end the connection.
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
class BELAY_API Connection {
public:
    Connection() noexcept = default;
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    // Connecting. Which call applies depends on where the connection came from; the others are
    // `invalid_argument`.

    /// After resolve(). Sends up to 56 bytes of private data, and waits for the peer to accept.
    /// Cancelling: ends the connection.
    /// Errors: refused, timed_out, too_large, unsupported.
    Operation<void> connect(std::span<const std::byte> private_data = {});
    /// After Listener::next(). Answers with up to 196 bytes, and waits for the peer to confirm.
    /// Cancelling: ends the connection.
    /// Errors: refused if the peer gave up; timed_out, too_large, unsupported.
    Operation<void> accept(std::span<const std::byte> private_data = {});
    /// After Listener::next(). Answers with up to 148 bytes, and ends the connection.
    /// Errors: too_large.
    void reject(std::span<const std::byte> private_data = {});
    /// After open(). The peer has to do the same with our endpoint().
    /// Errors: invalid_argument, unsupported, device_error.
    void connect_to(const Endpoint& peer);
    Endpoint endpoint() const;

    /// What came with the peer's request, acceptance or rejection, padded with zeros to the most there can
    /// be.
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

    Operation<void> send(const Buffer& message, Immediate immediate = {});
    Operation<void> send(std::span<const Buffer> message, Immediate immediate = {});
    /// With an immediate, it uses up one of the peer's receives.
    Operation<void> write(const Buffer& local, Remote remote, Immediate immediate = {});
    Operation<void> write(std::span<const Buffer> local, Remote remote, Immediate immediate = {});
    Operation<void> read(const Buffer& local, Remote remote);
    Operation<void> read(std::span<const Buffer> local, Remote remote);
    /// Both give the word's previous value. Errors: also misaligned, unless it is aligned to 8 bytes.
    Operation<std::uint64_t> fetch_add(Remote word, std::uint64_t addend);
    Operation<std::uint64_t> compare_exchange(Remote word, std::uint64_t expected, std::uint64_t desired);

    /// Registers `memory` under a key of its own, which every connection on the device honours.
    /// Errors: buffer_busy, access_denied, out_of_memory; unsupported for Access::all without atomics.
    [[nodiscard]] Exposure expose(Buffer memory, Access access = Access::read_write);

    /// Asks the device. Errors: device_error.
    QueuePairState state() const;

    /// Takes no more work, waits for what was submitted, and disconnects.
    /// Cancelling: stops only the wait.
    /// Errors: what ended the connection, if that cost any of this work.
    Operation<void> close();
    /// Disconnects now. When it returns, the device has let go of every buffer.
    void abort() noexcept;

private:
    friend struct detail::Internals;
    explicit Connection(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::verbs
