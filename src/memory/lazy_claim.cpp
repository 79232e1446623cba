#include "memory/lazy_claim.hpp"

namespace belay::detail {

namespace {

struct PublishedClaims : List<LazyClaims> {
    std::mutex mutex;
};

}  // namespace

Claim& LazyClaim::build() {
    if (built_) return *built_;
    observed_ = true;
    built_ = std::make_unique<Claim>();
    if (memory_) built_->hold(Internals::make<Buffer>(memory_.get(), range()), writes_);
    return *built_;
}

void LazyClaim::announce() noexcept {
    observed_ = true;
    const Range whole{0, range().size};
    announce_hold(this, range().start, {&whole, 1}, writes_);
}

void LazyClaim::release_observed() noexcept {
    observed_ = false;
    built_.reset();
    announce_release(this);
}

void LazyClaims::publish() {
    auto& published = process_wide<PublishedClaims>();
    const std::lock_guard lock(published.mutex);
    published.push_back(*this);
}

void LazyClaims::withdraw() noexcept {
    const std::lock_guard lock(process_wide<PublishedClaims>().mutex);
    unlink();
}

bool LazyClaims::build_all(const Loop& loop, MemoryRange range) {
    auto& published = process_wide<PublishedClaims>();
    const std::lock_guard lock(published.mutex);
    bool all_built = true;
    for (LazyClaims& claims : published) all_built = claims.build(loop, range) && all_built;
    return all_built;
}

}  // namespace belay::detail
