#include "memory/lazy_claim.hpp"

namespace belay::detail {

namespace {

// Both are constant-initialised and never destroyed, as a worker may be a static object too.
constinit std::mutex published_mutex;
constinit List<LazyClaims>* published_claims = nullptr;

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
    const std::lock_guard lock(published_mutex);
    if (published_claims == nullptr) published_claims = new List<LazyClaims>;
    published_claims->push_back(*this);
}

void LazyClaims::withdraw() noexcept {
    const std::lock_guard lock(published_mutex);
    unlink();
}

bool LazyClaims::build_all(const Loop& loop, MemoryRange range) {
    const std::lock_guard lock(published_mutex);
    if (published_claims == nullptr) return true;
    bool all_built = true;
    for (LazyClaims& claims : *published_claims) all_built = claims.build(loop, range) && all_built;
    return all_built;
}

}  // namespace belay::detail
