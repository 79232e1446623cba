#pragma once

#include <belay/access.hpp>
#include <belay/buffer.hpp>
#include <belay/duration.hpp>
#include <belay/operation.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

namespace belay {

/// How a lease ended.
enum class LeaseEnd {
    released,      ///< The peer dropped its last handle, or handed it back.
    revoked,       ///< Lease::revoke() was called, or the Lease destroyed.
    expired,       ///< LeaseOptions::lifetime passed.
    disconnected,  ///< The connection ended.
};

/// The terms of a lease. It stays trivial, as g++ 12 destroys other aggregates twice inside a `co_await`.
struct LeaseOptions {
    Access access = Access::read_write;   ///< What the peer may do.
    Duration lifetime = Duration::max();  ///< Only the owner's worker measures it.
    Path path = Path::automatic;          ///< If automatic, Options::path decides.
};

/// Names a lease. It is plain data, to be sent by any channel, and holds no address or device key.
struct Token {
    std::array<std::byte, 16> bytes;  ///< These are random, and valid only on the lease's connection.

    /// Whether both name one lease.
    bool operator==(const Token&) const = default;
};

/// One peer's permission to reach some of our memory. Destroying it revokes it.
class BELAY_API Lease {
public:
    /// An empty handle. Connection::lend gives the others.
    Lease() noexcept = default;
    Lease(Lease&&) noexcept = default;
    /// Revokes the lease that this held, as the destructor does.
    Lease& operator=(Lease&& other) noexcept;
    /// Revokes without waiting: the memory is busy, and kept alive, until it is fenced.
    ~Lease();
    /// False for an empty handle. It stays true after the lease has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// What the peer passes to Connection::open.
    Token token() const noexcept;
    /// Whether the peer reaches the memory without this worker's help.
    bool native() const noexcept;
    /// What will shut the peer out when the lease ends.
    Fence fence() const noexcept;

    /// The value of the next write into this lease that asked to notify; its bytes are in place.
    /// Unread ones are discarded when the lease is revoked or expires, and kept when the peer ends it.
    /// Cancelling: loses nothing.
    /// Errors: revoked once the lease has ended; closed, peer_lost.
    Operation<std::uint32_t> notification();

    /// Has the lease expire `lifetime` from now, sooner or later than before. Returns false if it has ended,
    /// which includes a lifetime that has just passed.
    /// Errors: invalid_argument for an empty handle.
    bool renew(Duration lifetime);

    /// Ends the lease, and succeeds once the peer cannot touch the memory. It is busy until then.
    /// Cancelling: stops only the wait.
    Operation<void> revoke();
    /// Succeeds once the peer cannot touch the memory, however the lease ends, without ending it.
    /// Cancelling: stops only the wait.
    Operation<LeaseEnd> ended();

private:
    friend struct detail::Internals;
    explicit Lease(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// The peer's memory. Releasing the last handle ends the lease; operations hold one.
class BELAY_API RemoteRegion {
public:
    /// An empty handle. Connection::open, receive_region and request_region give the others.
    RemoteRegion() noexcept = default;
    /// False for an empty handle. It stays true after the lease has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// The size in bytes, or zero for an empty handle.
    std::size_t size() const noexcept { return state_ ? bytes_.size : 0; }
    /// The access that the owner allows.
    Access access() const noexcept;
    /// A part of the region, which keeps the whole lease from ending as a copy does.
    /// Errors: out_of_bounds.
    RemoteRegion slice(std::size_t offset, std::size_t size) const;

private:
    friend struct detail::Internals;
    RemoteRegion(detail::Ref<detail::RefCounted> state, std::size_t offset, std::size_t size) noexcept
        : state_(std::move(state)), bytes_{offset, size} {}

    detail::Ref<detail::RefCounted> state_;
    Range bytes_{};
};

}  // namespace belay
