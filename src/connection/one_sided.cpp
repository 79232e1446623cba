#include "connection/one_sided.hpp"

#include "connection/session.hpp"

namespace belay::detail {

void OneSided::use(Borrowing& region) noexcept {
    region_ = Ref(&region);
    ++region.transfers;
}

void OneSided::on_posted() {
    ++posts_pending_;
    region_->on_post();
    session().transfers.on_posted(*this);
}

void OneSided::on_post_done() noexcept {
    --posts_pending_;
    region_->on_post_done();
}

void OneSided::complete(std::uint64_t previous) {
    if (!cancelled()) session().transfers.count(verb_, size_);
    is_atomic(verb_) ? succeed<std::uint64_t>(previous) : succeed();
}

[[gnu::flatten]] void OneSided::let_go() noexcept {
    session().host().discard(claim_.release());
    session().borrower.on_transfer_over(*region_);
    region_ = {};
}

void SinglePost::begin(Borrowing& region, std::size_t size) {
    start();
    use(region);
    size_ = size;
    on_posted();
}

[[gnu::flatten]] void SinglePost::on_native_done(std::uint64_t previous) {
    on_post_done();
    complete(previous);
}

}  // namespace belay::detail
