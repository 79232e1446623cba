#include "interop/ucx/exposure.hpp"

namespace belay::detail::ucx {

api::Exposure ExposedMemory::make(RawContext& context, Buffer memory) {
    if (const Error* error = host_refusal(memory, true)) error->raise();
    if (memory.size() == 0) raise(Errc::invalid_argument, "the memory to expose is empty");
    auto exposed = make_ref<ExposedMemory>(context, std::move(memory));
    exposed->retain();
    context.add(*exposed);
    return make_handle<api::Exposure>(std::move(exposed));
}

ExposedMemory::ExposedMemory(RawContext& context, Buffer memory)
    : engine_(&context.engine()),
      keeps_context_open_(context.handle()),
      mapped_(context.ucp().map(range_of(memory))),
      address_(number_of(range_of(memory).start)),
      packed_key_(std::move(mapped_->packed_key)) {
    claim_.hold(std::move(memory), true);
}

void ExposedMemory::deregister() noexcept {
    unlink();
    mapped_.reset();
    engine_->discard(claim_.release());
    release();
}

void ExposedMemory::release_now() noexcept {
    if (linked()) deregister();
    keeps_context_open_ = {};
    engine_->release_owners();
}

// The registration stays too. Without it, a late put would fail on a device, and end its endpoint.
void ExposedMemory::on_handle_dropped() noexcept {
    abandon();
    keeps_context_open_ = {};
}

}  // namespace belay::detail::ucx

namespace belay::ucx {

using detail::ucx::ExposedMemory;
using detail::ucx::find_state;

Exposure::operator bool() const noexcept {
    const auto* exposed = find_state<ExposedMemory>(*this);
    return exposed != nullptr && exposed->linked();
}

std::uint64_t Exposure::address() const noexcept {
    const auto* exposed = find_state<ExposedMemory>(*this);
    return exposed != nullptr ? exposed->address() : 0;
}

std::span<const std::byte> Exposure::packed_key() const noexcept {
    const auto* exposed = find_state<ExposedMemory>(*this);
    return exposed != nullptr ? exposed->packed_key() : std::span<const std::byte>();
}

void Exposure::release() noexcept {
    // This is a reference of its own, since the memory's owner may destroy this handle.
    if (const detail::Ref exposed(find_state<ExposedMemory>(*this)); exposed) exposed->release_now();
}

}  // namespace belay::ucx
