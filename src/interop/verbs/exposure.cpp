#include "interop/verbs/exposure.hpp"

namespace belay::detail::verbs {

ExposedMemory::ExposedMemory(Loop& loop, RawQueuePair& queue_pair, Buffer memory, Access access)
    : loop_(&loop) {
    const bool writes = access != Access::read;
    if (const Error* error = host_refusal(memory, writes)) error->raise();
    if (memory.size() == 0) raise(Errc::invalid_argument, "the memory to expose is empty");
    if (access == Access::all && !queue_pair.limits.has_atomics)
        raise(Errc::unsupported, "the device has no atomics");
    key_ = queue_pair.expose({&region_of(memory), host_bytes(memory)}, access);
    claim_.hold(std::move(memory), writes);
}

void ExposedMemory::withdraw() noexcept {
    if (!linked()) return;
    unlink();
    if (key_.exposure->fence(ExportedKey::Peer::overdue)) {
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

using ExposureHandle = detail::Handle<detail::verbs::ExposedMemory>;

Exposure& Exposure::operator=(Exposure&& other) noexcept = default;
Exposure::~Exposure() = default;

Exposure::operator bool() const noexcept { return state_ && ExposureHandle::get(state_)->linked(); }

RemoteAddress Exposure::remote() const noexcept {
    return state_ ? ExposureHandle::get(state_)->remote() : RemoteAddress{};
}

void Exposure::withdraw() noexcept {
    // This is a reference of its own, since the memory's owner may destroy this handle.
    if (const detail::Ref exposed(ExposureHandle::get_if_ours(state_)); exposed) exposed->on_handle_dropped();
}

}  // namespace belay::verbs
