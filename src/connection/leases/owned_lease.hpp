#pragma once

#include <belay/lease.hpp>

#include "base/read_ahead.hpp"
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
    /// way for new ones once the lease is over, as a caller need not know that its handler notifies. The
    /// lease of a message outlasts a close, which has to deliver it.
    enum class Keeper { user, library, call, message };

    /// Throws if the memory cannot be lent in that way. `memory` is what a LentMemory is made from.
    template <class Memory>
    OwnedLease(Lender& lender, Token token, Memory memory, LeaseOptions options, Keeper keeper);

    const Token& token() const noexcept { return token_; }
    wire::LeaseId id() const noexcept { return wire::id_of(token_); }
    Access access() const noexcept { return access_; }
    bool native() const noexcept { return fence_ != Fence::owner; }
    bool kept_by_user() const noexcept { return keeper_ == Keeper::user; }
    Fence fence() const noexcept { return fence_; }
    Context& context() const noexcept { return *context_; }
    std::size_t bytes_held() const noexcept { return memory_.bytes_held(); }
    void prefetch_parts() const noexcept {
        if (key_) prefetch_bytes<usual_key_size>(key_.get());
    }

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
    /// Where the pages count from, for the checked path. It is null if the lease is staged().
    std::byte* base() const { return staged_ ? nullptr : memory_.host_start(); }
    /// Null unless some of the memory is on a GPU.
    StagedMemory* staged() const noexcept { return staged_.get(); }
    /// Has the GPU's kernels see what the peer has written with its key.
    void flush_nic_writes() noexcept {
        if (needs_flush_) staged_->flush_nic_writes();
    }
    /// Whether the processor may perform an atomic, as no device does so on this memory.
    bool takes_checked_atomics();

    /// Whether it can be granted. Until then its key is being made or its memory produced, and the connection
    /// is pumped afterwards.
    bool ready() noexcept { return !producing() && (!key_ || (!key_is_away_ && key_->ready())); }
    /// Succeeds once the slow part of that is over or the lease has ended, and fails if that part does.
    Operation<void> when_prepared();
    bool preparing() const noexcept { return (key_is_away_ || producing()) && state_ == State::active; }
    /// Sends the peer what it needs to use the lease. Call it only while ready() and Outbox::ready().
    void grant(std::uint32_t flags = 0);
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
    /// The send whose message this is, until the fence. That ends the send, unless the peer has asked for a
    /// copy.
    Work* message = nullptr;
    bool message_interrupted = false;
    bool released() const noexcept { return state_ != State::active && how_ == LeaseEnd::released; }

private:
    enum class State { active, ended, fenced };

    ~OwnedLease() override;

    bool producing() const noexcept { return staged_ && !staged_->produced(); }
    bool allows_atomics() const noexcept { return access_ == Access::all && !staged_; }
    void export_key(Path path);
    void run_slow_step();
    void run_later_step();
    void on_atomics_halted() noexcept;
    void on_registered(const Result<void>& result) noexcept;
    std::optional<Error> fall_back(const Error& cause) noexcept;
    void give_up(const Error& error) noexcept;
    void on_progress() noexcept;
    BELAY_RARE void on_truncated() noexcept;
    std::uint32_t recall_cause() const noexcept;
    void on_timer() noexcept;
    void try_fence() noexcept;
    /// Each returns whether that much is fenced.
    bool fence_all() noexcept;
    bool fence_key() noexcept;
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
    Fence fence_ = Fence::owner;
    bool insists_on_key_ = false;
    bool key_is_away_ = false;     // Its first slow step is running.
    bool has_later_step_ = false;  // One for another rail is running.
    bool atomics_unclaimed_ = false;
    bool returning_ = false;  // It was handed back, and is not yet fenced.
    bool granted_ = false;
    bool handed_back_ = false;
    bool forced_ = false;
    bool truncated_ = false;
    bool left_to_peer_ = false;
    bool declined_ = false;
    bool needs_flush_ = false;
    TimePoint expiry_ = never;
    TimePoint overdue_ = never;
    Backoff fence_backoff_;
    Timer timer_{[this] { on_timer(); }};
    Job progress_job_{[this] { on_progress(); }};
    std::unique_ptr<StagedMemory> staged_;

    Inbox<std::uint32_t> notifications_;
    Signal<void> prepares_;
    Signal<void> opens_;
    Signal<void> revokes_;
    Signal<LeaseEnd> ends_;
};

/// Returns null for an empty handle.
inline OwnedLease* owned_lease_of(const Lease& lease) noexcept {
    return static_cast<OwnedLease*>(Internals::state(lease).get());
}

}  // namespace belay::detail
