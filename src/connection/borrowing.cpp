#include "connection/borrowing.hpp"

#include "connection/access.hpp"
#include "connection/session.hpp"

namespace belay::detail {

Borrowing::Borrowing(Session& session, wire::LeaseId id) noexcept : session_(&session), id_(id) {}

Borrowing::~Borrowing() {
    end();
    if (granted_) send_release();
    session_->account.refund(page_cost_);
}

void Borrowing::accept(const wire::Grant& grant, PageTable pages, std::size_t page_cost) {
    page_cost_ += page_cost;
    access_ = static_cast<Access>(grant.access);
    wire::require(!granted_ && grant.lease == id_ && well_formed({.access = access_}),
                  "a grant is malformed");
    granted_ = true;
    size_ = grant.size;
    misalignment_ = grant.misalignment;
    scattered_ = (grant.flags & wire::Grant::scattered) != 0;

    // Without its pages, for which there may have been no room, a key is of no use.
    if ((grant.flags & wire::Grant::has_key) == 0 || (scattered_ && pages.size() == 0)) return;
    if (scattered_) pages_ = std::move(pages);
    wire::require((scattered_ ? pages_.size() : grant.exposed_size) == size_, "a grant's sizes disagree");
    for (const Range& run : pages_.runs()) {
        wire::require(fits(run.offset, run.size, grant.exposed_size), "a grant's pages lie outside it");
    }
    import_ = session_->link().import_key(grant.key, grant.exposed_size);
}

RemoteRegion Borrowing::handle() noexcept {
    return Internals::make<RemoteRegion>(Ref<RefCounted>(this), std::size_t{0}, size_);
}

bool Borrowing::may_be_aligned(std::size_t offset) const noexcept {
    if (scattered_ && pages() == nullptr) return true;
    const Range word{offset, sizeof(std::uint64_t)};
    const Range run = Scatter({&word, 1}, pages()).next(word.size);
    return run.size == word.size && (misalignment_ + run.offset) % word.size == 0;
}

void Borrowing::on_recall() noexcept {
    end();
    if (posts_pending_ == 0) send_release();
}

void Borrowing::on_handed_back() noexcept {
    end();
    released_ = true;
}

void Borrowing::on_post_done() noexcept {
    if (--posts_pending_ == 0 && ended_) send_release();
}

void Borrowing::end() noexcept {
    if (!std::exchange(ended_, true)) session_->borrower.forget(*this);
}

// A promise that the key will not be used again, which lets the owner fence without risk to the link.
void Borrowing::send_release() noexcept {
    if (std::exchange(released_, true)) return;
    const std::uint32_t flags = openers == 0 ? wire::AboutLease::unopened : 0U;
    session_->outbox.send_control(bytes_of(wire::AboutLease{wire::Kind::release, flags, id_}));
}

}  // namespace belay::detail
