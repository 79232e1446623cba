#pragma once

#include "interop/ucx/raw_context.hpp"

namespace belay::detail::ucx {

/// The state behind an Exposure. It keeps itself alive, in its context's list, until it is deregistered.
class ExposedMemory final : public RefCounted, public ListNode<ExposedMemory> {
public:
    static api::Exposure make(RawContext& context, Buffer memory);
    ExposedMemory(RawContext& context, Buffer memory);

    std::uint64_t address() const noexcept { return address_; }
    ConstBytes packed_key() const noexcept { return packed_key_; }

    /// Lets go of the memory. No peer may be able to touch it.
    void deregister() noexcept;
    void abandon() noexcept { claim_.abandon(); }
    /// Does what Exposure::release() says.
    void release_now() noexcept;
    void on_handle_dropped() noexcept;

private:
    Ref<Engine> engine_;
    api::Context keeps_context_open_;
    std::unique_ptr<MappedMemory> mapped_;
    std::uint64_t address_;
    std::vector<std::byte> packed_key_;
    Claim claim_;
};

}  // namespace belay::detail::ucx
