#pragma once

#include <belay/detail/internals.hpp>
#include <belay/detail/ref.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace belay::ucx {

/// Memory that is registered for peers' puts, gets and atomics. It keeps its context open.
///
/// UCX cannot take access away from a peer. So if the Exposure is destroyed without a release(), its memory
/// stays held and busy until the context has closed.
class BELAY_API Exposure {
public:
    /// An empty handle. Context::expose gives the others.
    Exposure() noexcept = default;
    /// Leaves the other handle empty.
    Exposure(Exposure&&) noexcept = default;
    /// Abandons what this exposed, as the destructor does.
    Exposure& operator=(Exposure&&) noexcept = default;
    /// Makes the memory busy until the context has closed, unless it was released.
    ~Exposure() = default;
    /// False when empty, once it is released, and once its context has closed.
    explicit operator bool() const noexcept;

    /// The address by which a peer names the first byte. Zero for an empty handle.
    std::uint64_t address() const noexcept;
    /// What a peer passes to ucp_ep_rkey_unpack, or to Endpoint::unpack_key. It lasts as long as the handle.
    std::span<const std::byte> packed_key() const noexcept;

    /// Deregisters the memory and lets go of it, on your word that no peer will touch it again. A peer can
    /// give that word once it has flushed its endpoint. Over TCP, nothing stops a peer that breaks it.
    void release() noexcept;

private:
    friend struct detail::Internals;
    explicit Exposure(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

/// A peer's key, for use on the endpoint that unpacked it. It may be destroyed while operations use it.
class BELAY_API RemoteKey {
public:
    /// An empty handle. Endpoint::unpack_key gives the others, and copies share one.
    RemoteKey() noexcept = default;
    /// False for an empty handle. It stays true after the endpoint has ended.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

private:
    friend struct detail::Internals;
    explicit RemoteKey(detail::Ref<detail::RefCounted> state) noexcept : state_(std::move(state)) {}

    detail::Ref<detail::RefCounted> state_;
};

}  // namespace belay::ucx
