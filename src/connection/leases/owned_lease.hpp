#pragma once

#include <belay/lease.hpp>

#include "connection/inbox.hpp"
#include "connection/leases/atomic_claim.hpp"
#include "connection/leases/lent_memory.hpp"
#include "connection/wire.hpp"
#include "runtime/backoff.hpp"
#include "runtime/signal.hpp"
#include "runtime/timer.hpp"

#include <memory>

namespace belay::detail {

class Context;
class Lender;
class Work;

/// A lease as its owner sees it. It is active, then ended but not yet fenced, and then fenced.
class OwnedLease final : public RefCounted, public Recycled, public ListNode<OwnedLease> {
public:
    /// Unless the user keeps the lease, its notifications go to the connection. Those of a call's lease make
    /// way for new ones once the lease is over, as a caller need not know that its handler notifies.
    enum class Keeper { user, library, call };

    /// Throws if the memory cannot be lent in that way. `memory` is what a LentMemory is made from.
    template <class Memory>
    OwnedLease(Lender& lender, Token token, Memory memory, LeaseOptions options, Keeper keeper);

    const Token& token() const noexcept { return token_; }
    wire::LeaseId id() const noexcept { return wire::id_of(token_); }
    Access access() const noexcept { return access_; }
    bool native() const noexcept { return native_; }
    Context& context() const noexcept { return *context_; }
    std::size_t bytes_held() const noexcept { return memory_.bytes_held(); }

    // For the peer's requests.

    /// Whether the lease may be used now. A late timer does not extend its lifetime.
    bool usable() noexcept;
    /// Whether the processor can touch the next `size` bytes of `place`. If not, that ends the lease.
    bool backs(const Scatter& place, std::size_t size) noexcept {
        if (memory_.backs(place, size)) return true;
        on_truncated();
        return false;
    }
    bool granted() const noexcept { return granted_; }
    const PageTable& pages() const noexcept { return memory_.pages(); }
    /// Where the pages count from, for the checked path. Throws `unsupported` for device memory.
    std::byte* base() const { return memory_.host_start(); }
    bool has_device_atomics() const noexcept { return atomics_.domain() != nullptr; }

    /// Sends the peer what it needs to use the lease. Call it only while Outbox::ready().
    void grant(bool offered);
    /// The notification's credit is returned when the user takes it.
    void notify(std::uint32_t value);
    /// The peer will not use its grant again.
    void on_release(bool unopened) noexcept;
    void on_hand_back() noexcept;
    /// The memory was allocated for the peer, and counts against its limit until the user has it.
    void set_charge(std::size_t cost) noexcept { charge_ = cost; }

    // Its end.

    void end(LeaseEnd how) noexcept;
    /// The connection is no longer open. Once its link has stopped, the fence no longer waits for the peer.
    void on_disconnect() noexcept;
    /// The worker is going and the peer cannot be fenced, so the memory must never be released.
    void leak() noexcept;

    // For Lease.

    Operation<std::uint32_t> notification() { return notifications_.take(); }
    Operation<void> revoke();
    Operation<LeaseEnd> ended();
    bool renew(Duration lifetime);
    void on_handle_dropped() noexcept;
    /// Succeeds once the peer has been granted the lease, or it has ended.
    Operation<void> when_opened();
    /// From now on the lease has no handle, and lasts only while the peer holds it.
    void leave_to_peer() noexcept;
    /// Makes the memory busy, because the lease serves work that nobody waits for.
    void mark_busy() { memory_.abandon(); }

    /// The offer that has yet to carry the lease to the peer.
    Work* waiting_offer = nullptr;

private:
    enum class State { active, ended, fenced };

    ~OwnedLease() override;

    void export_key(Path path);
    BELAY_RARE void on_truncated() noexcept;
    std::uint32_t recall_cause() const noexcept;
    void on_timer() noexcept;
    void try_fence() noexcept;
    void on_grace_over() noexcept;
    void finish() noexcept;

    Ref<Context> context_;
    Lender& lender_;
    Token token_;
    Keeper keeper_;
    Access access_;
    LentMemory memory_;
    Range outer_{};  // From the first byte that is lent to the last.
    AtomicClaim atomics_;
    std::unique_ptr<ExportedKey> key_;
    std::size_t charge_ = 0;

    State state_ = State::active;
    LeaseEnd how_{};
    bool native_ = false;
    bool granted_ = false;
    bool handed_back_ = false;
    bool forced_ = false;
    bool truncated_ = false;
    bool left_to_peer_ = false;
    TimePoint expiry_ = never;
    TimePoint overdue_ = never;
    Backoff fence_backoff_;
    Timer timer_{[this] { on_timer(); }};

    Inbox<std::uint32_t> notifications_;
    Signal<void> opens_;
    Signal<void> revokes_;
    Signal<LeaseEnd> ends_;
};

/// Returns null for an empty handle.
inline OwnedLease* owned_lease_of(const Lease& lease) noexcept {
    return static_cast<OwnedLease*>(Internals::state(lease).get());
}

}  // namespace belay::detail
