#pragma once

#include <belay/lease.hpp>

#include "base/rare.hpp"
#include "connection/scatter.hpp"
#include "connection/wire.hpp"

#include <memory>

namespace belay::detail {

class Borrower;
class Context;
class Work;

/// A lease as its borrower sees it, which is what every copy of a RemoteRegion refers to. Destroying it
/// tells the owner.
class RemoteLease final : public RefCounted, public Recycled {
public:
    RemoteLease(Context& context, Borrower& borrower, wire::LeaseId id) noexcept;

    /// `pages` came before the grant, and the peer's account was charged `page_cost` for them.
    void accept(const wire::Grant& grant, PageTable pages, std::size_t page_cost, Rail* rail);
    RemoteRegion handle() noexcept;
    void prefetch_parts() const noexcept { __builtin_prefetch(key_.get()); }

    Context& context() const noexcept { return *context_; }
    wire::LeaseId id() const noexcept { return id_; }
    Access access() const noexcept { return access_; }
    bool granted() const noexcept { return granted_; }
    bool on_gpu() const noexcept { return (flags_ & wire::Grant::on_gpu) != 0; }
    bool needs_flush() const noexcept { return (flags_ & wire::Grant::needs_flush) != 0; }

    /// Returns null if the checked path has to be used.
    const RemoteKey* key_for(Verb verb) const noexcept {
        return key_ && !declined_ && (!is_atomic(verb) || key_->has_atomics) ? key_.get() : nullptr;
    }
    /// The key, if the lease is usable, in host memory and contiguous, so that its offsets are the key's.
    const RemoteKey* direct_key() const noexcept { return direct_key_; }
    /// Uses the checked path from now on.
    void decline_key() noexcept;
    /// Null for a contiguous lease, or one without a key.
    const PageTable* pages() const noexcept { return pages_.size() > 0 ? &pages_ : nullptr; }
    /// Returns false only if the word is known to be misaligned. The owner checks the other cases.
    bool may_be_aligned(std::size_t offset) const noexcept;

    /// Whether the owner has ended the lease, or has been told that this end has.
    bool ended() const noexcept { return ended_; }
    /// Whether new operations are refused.
    bool unusable() const noexcept { return ended_ || hand_back_ != nullptr; }
    /// Says, as exactly as this end can, why the lease cannot be used.
    BELAY_RARE Error end_error() const;
    /// `cause` has the flags of the recall.
    void on_recall(std::uint32_t cause) noexcept;
    /// `hand_back` goes to the Borrower once the lease's operations are over. Null withdraws it.
    void set_hand_back(Work* hand_back) noexcept;
    void on_handed_back() noexcept;

    // What uses the lease: requests that a rail has, and transfers.

    void on_post() noexcept { ++posts_; }
    void on_post_done() noexcept {
        if (--posts_ == 0 && direct_key_ == nullptr) on_idle();
    }
    void on_transfer() noexcept { ++transfers_; }
    void on_transfer_done() noexcept {
        if (--transfers_ == 0 && hand_back_ != nullptr) on_idle();
    }
    bool has_transfers() const noexcept { return transfers_ > 0; }

    /// How many handles users have got or may yet get. If none, releasing the grant leaves the lease open.
    std::size_t openers = 0;

private:
    ~RemoteLease() override;
    [[gnu::noinline]] void destroy() noexcept override;

    void update_direct_key() noexcept;
    [[gnu::noinline]] void on_idle() noexcept;
    void end() noexcept;
    void send_release() noexcept;

    Ref<Context> context_;
    const RemoteKey* direct_key_ = nullptr;
    std::size_t posts_ = 0;
    Access access_ = Access::read;

    Borrower& borrower_;
    wire::LeaseId id_;
    std::size_t size_ = 0;
    std::size_t misalignment_ = 0;
    PageTable pages_;
    std::size_t page_cost_ = 0;
    std::unique_ptr<RemoteKey> key_;
    std::size_t transfers_ = 0;
    Work* hand_back_ = nullptr;
    std::uint32_t recall_cause_ = 0;
    std::uint32_t flags_ = 0;  // Those of the grant.
    bool granted_ = false;
    bool scattered_ = false;
    bool declined_ = false;
    bool ended_ = false;
    bool released_ = false;
};

BELAY_RARE Error lease_expired(const Context& context);

/// Returns null for an empty handle.
inline RemoteLease* remote_lease_of(const RemoteRegion& region) noexcept {
    return static_cast<RemoteLease*>(Internals::state(region).get());
}

}  // namespace belay::detail
