#pragma once

#include <belay/lease.hpp>

#include "connection/scatter.hpp"
#include "connection/wire.hpp"

#include <memory>

namespace belay::detail {

class Session;
class Work;

/// A lease, as the peer that holds it sees it: what is behind every copy of a RemoteRegion.
/// Destroying it tells the owner.
class Borrowing final : public RefCounted, public Recycled {
public:
    Borrowing(Session& session, wire::LeaseId id) noexcept;

    /// `pages` is what came before the grant; `page_cost` is what the account was charged for it.
    void accept(const wire::Grant& grant, PageTable pages, std::size_t page_cost);
    RemoteRegion handle() noexcept;

    Session& session() const noexcept { return *session_; }
    wire::LeaseId id() const noexcept { return id_; }
    Access access() const noexcept { return access_; }
    bool granted() const noexcept { return granted_; }

    /// Null if the checked path has to be used.
    Import* import_for(Verb verb) const noexcept {
        return import_ && !declined_ && (!is_atomic(verb) || import_->has_atomics()) ? import_.get()
                                                                                     : nullptr;
    }
    void decline_import() noexcept { declined_ = true; }
    /// Null where offsets in the region are offsets in the exposed memory.
    const PageTable* pages() const noexcept { return pages_.size() > 0 ? &pages_ : nullptr; }
    /// False only if the word is known to be misaligned; the owner checks the rest.
    bool may_be_aligned(std::size_t offset) const noexcept;

    /// Whether the owner has ended the lease, or has been told that we have.
    bool ended() const noexcept { return ended_; }
    /// Whether new operations are refused.
    bool unusable() const noexcept { return ended_ || hand_back != nullptr; }
    void on_recall() noexcept;
    void on_handed_back() noexcept;

    void on_post() noexcept { ++posts_pending_; }
    void on_post_done() noexcept;

    /// Handles that users have got or may yet get. With none, releasing it leaves the lease open.
    std::size_t openers = 0;
    std::size_t transfers = 0;
    /// The hand_back that waits for those, or for its turn.
    Work* hand_back = nullptr;

private:
    ~Borrowing() override;

    void end() noexcept;
    [[gnu::noinline]] void send_release() noexcept;

    Ref<Session> session_;
    wire::LeaseId id_;
    std::size_t size_ = 0;
    Access access_ = Access::read;
    std::size_t misalignment_ = 0;
    PageTable pages_;
    std::size_t page_cost_ = 0;
    std::unique_ptr<Import> import_;
    std::size_t posts_pending_ = 0;
    bool granted_ = false;
    bool scattered_ = false;
    bool declined_ = false;
    bool ended_ = false;
    bool released_ = false;
};

/// Null for an empty handle.
inline Borrowing* borrowing_of(const RemoteRegion& region) noexcept {
    return static_cast<Borrowing*>(Internals::state(region).get());
}

}  // namespace belay::detail
