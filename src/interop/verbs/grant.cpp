#include "interop/verbs/grant.hpp"

namespace belay::detail::verbs {

Grant::Grant(Loop& loop, Queues& queues, Buffer memory, Access access) : loop_(&loop) {
    const bool writes = access != Access::read;
    if (const Error* error = refusal(memory, writes)) error->raise();
    if (memory.size() == 0) raise(Errc::invalid_argument, "the memory to expose is empty");
    if (access == Access::all && !queues.limits().has_atomics)
        raise(Errc::unsupported, "the device has no atomics");
    key_ = queues.expose({&region_of(memory), memory_of(memory)}, access);
    claim_.hold(std::move(memory), writes);
}

void Grant::withdraw() noexcept {
    if (!linked()) return;
    unlink();
    if (key_.exposure->fence(Exposure::Peer::overdue)) {
        key_.exposure.reset();
        loop_->discard(claim_.release());
    } else {
        // The device has failed. Its key may still work, so the memory stays busy and is never freed.
        claim_.abandon();
        retain();
    }
}

}  // namespace belay::detail::verbs

namespace belay::verbs {

namespace {

detail::verbs::Grant* grant_of(const Exposure& exposure) noexcept {
    return static_cast<detail::verbs::Grant*>(detail::Internals::state(exposure).get());
}

}  // namespace

Exposure& Exposure::operator=(Exposure&& other) noexcept {
    Exposure replaced(std::move(other));
    std::swap(state_, replaced.state_);
    return *this;
}

Exposure::~Exposure() {
    withdraw();
    if (state_ && grant_of(*this)->loop().inherited()) state_.leak();
}

Exposure::operator bool() const noexcept { return state_ && grant_of(*this)->linked(); }

RemoteAddress Exposure::remote() const noexcept {
    return state_ ? grant_of(*this)->remote() : RemoteAddress{};
}

void Exposure::withdraw() noexcept {
    if (!state_ || grant_of(*this)->loop().inherited()) return;
    const detail::Ref<detail::verbs::Grant> grant(grant_of(*this));  // an owner may destroy this handle
    grant->withdraw();
    grant->loop().release_owners();
}

}  // namespace belay::verbs
