#include "connection/leases/remote_lease.hpp"

#include "connection/context.hpp"
#include "connection/leases/access.hpp"
#include "connection/leases/borrower.hpp"

namespace belay::detail {

RemoteLease::RemoteLease(Context& context, Borrower& borrower, wire::LeaseId id) noexcept
    : context_(&context), borrower_(borrower), id_(id) {}

void RemoteLease::destroy() noexcept {
    if (!context_->host().inherited()) delete this;
}

RemoteLease::~RemoteLease() {
    borrower_.dropping.fetch_beyond(this);
    end();
    if (granted_) send_release();
    context_->account.refund(page_cost_);
}

void RemoteLease::accept(const wire::Grant& grant, PageTable pages, std::size_t page_cost, Rail* rail) {
    page_cost_ += page_cost;
    access_ = static_cast<Access>(grant.access);
    wire::require(!granted_ && grant.lease == id_ && well_formed({.access = access_}),
                  "a grant is malformed");
    granted_ = true;
    size_ = grant.size;
    misalignment_ = grant.misalignment;
    flags_ = grant.flags;
    scattered_ = (grant.flags & wire::Grant::scattered) != 0;

    // A key is of no use without its pages, and there may have been no room for those.
    if ((grant.flags & wire::Grant::has_key) == 0 || (scattered_ && pages.size() == 0)) return;
    if (scattered_) pages_ = std::move(pages);
    wire::require((scattered_ ? pages_.size() : grant.exposed_size) == size_, "a grant's sizes disagree");
    for (const Range& run : pages_.runs())
        wire::require(fits(run.offset, run.size, grant.exposed_size), "a grant's pages lie outside it");
    if (rail != nullptr) key_ = rail->import_key(grant.key, grant.exposed_size);
    wire::require(!key_ || !key_->only_between_gpus || on_gpu(),
                  "a grant's key is of another kind of memory");
    update_direct_key();
}

RemoteRegion RemoteLease::handle() noexcept {
    return Internals::make<RemoteRegion>(Ref<RefCounted>(this), std::size_t{0}, size_);
}

bool RemoteLease::may_be_aligned(std::size_t offset) const noexcept {
    if (scattered_ && pages() == nullptr) return true;
    const Range word{offset, sizeof(std::uint64_t)};
    const Range run = Scatter({&word, 1}, pages()).next(word.size);
    return run.size == word.size && (misalignment_ + run.offset) % word.size == 0;
}

void RemoteLease::update_direct_key() noexcept {
    direct_key_ = unusable() || scattered_ || on_gpu() ? nullptr : key_for(Verb::write);
}

void RemoteLease::decline_key() noexcept {
    declined_ = true;
    update_direct_key();
}

Error RemoteLease::end_error() const {
    if ((recall_cause_ & wire::AboutLease::expired) != 0) return lease_expired(*context_);
    if ((recall_cause_ & wire::AboutLease::truncated) != 0)
        return context_->error(Errc::revoked, "the memory that was lent is a mapped file that has shrunk");
    // A fence can be met before the recall that explains it.
    if (!unusable() && (flags_ & wire::Grant::has_lifetime) != 0)
        return context_->error(Errc::revoked, "it has expired, or else its owner has revoked it");
    return context_->error(Errc::revoked);
}

Error lease_expired(const Context& context) {
    return context.error(Errc::revoked, "it expired at the end of its LeaseOptions::lifetime");
}

void RemoteLease::on_recall(std::uint32_t cause) noexcept {
    recall_cause_ = cause;
    end();
    if (posts_ == 0) send_release();
}

void RemoteLease::set_hand_back(Work* hand_back) noexcept {
    hand_back_ = hand_back;
    update_direct_key();
    on_idle();
}

void RemoteLease::on_handed_back() noexcept {
    end();
    released_ = true;
}

void RemoteLease::on_idle() noexcept {
    if (posts_ > 0) return;
    if (ended_) send_release();
    if (hand_back_ != nullptr && transfers_ == 0) borrower_.queue_hand_back(*hand_back_);
}

void RemoteLease::end() noexcept {
    if (!std::exchange(ended_, true)) borrower_.forget(*this);
    update_direct_key();
}

// This promises that the key will not be used again, which lets the owner fence without risk to the link.
void RemoteLease::send_release() noexcept {
    if (std::exchange(released_, true)) return;
    if (transfers_ == 0) key_.reset();  // It is in the cache now, and may not be when the last handle goes.
    const std::uint32_t flags = openers == 0 ? wire::AboutLease::unopened : 0U;
    context_->outbox.send_control(bytes_of(wire::AboutLease{wire::Kind::release, flags, id_}));
}

}  // namespace belay::detail
