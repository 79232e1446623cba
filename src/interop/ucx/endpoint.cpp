// The public Endpoint checks its arguments, and turns each call into work for RawEndpoint.
#include "interop/ucx/remote_key.hpp"

namespace belay::detail::ucx {

namespace {

template <class T = void, class Post>
Operation<T> submit_on(const api::Endpoint& handle, Post post) {
    return attempt<RawEndpoint>(handle, [&](RawEndpoint& raw) { return raw.submit<T>(post); });
}

ucp_rkey* key_for(const api::Endpoint& handle, const api::RemoteKey& key, Work& work) {
    return state_of<UnpackedKey>(key).use(state_of<RawEndpoint>(handle), work);
}

Operation<std::uint64_t> submit_atomic(const api::Endpoint& handle, std::optional<api::Atomic> what,
                                       std::uint64_t address, const api::RemoteKey& key, AtomicWords words) {
    return submit_on<std::uint64_t>(handle, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        if (address % sizeof(std::uint64_t) != 0)
            raise(Errc::misaligned, "the address {:#x} is not aligned to 8 bytes", address);
        if (!state_of<RawEndpoint>(handle).survives_atomics()) {
            raise(Errc::unsupported,
                  "UCX's newer protocols have no atomics with error handling; put PROTO_ENABLE=n in "
                  "Options::ucx.settings, or connect with ErrorHandling::none");
        }
        work.words = words;
        ucp.atomic(endpoint, what, work.words, address, key_for(handle, key, work), work);
    });
}

}  // namespace

}  // namespace belay::detail::ucx

namespace belay::ucx {

using detail::ucx::attempt;
using detail::ucx::key_for;
using detail::ucx::RawEndpoint;
using detail::ucx::submit_on;
using detail::ucx::Ucp;
using detail::ucx::Work;

Operation<void> Endpoint::tag_send(const Buffer& message, Tag tag) {
    return tag_send(std::span(&message, 1), tag);
}

Operation<void> Endpoint::tag_send(std::span<const Buffer> message, Tag tag) {
    return submit_on(*this, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        work.hold(message, false);
        ucp.tag_send(endpoint, work.segments, tag, work);
    });
}

Operation<void> Endpoint::stream_send(const Buffer& bytes) { return stream_send(std::span(&bytes, 1)); }

Operation<void> Endpoint::stream_send(std::span<const Buffer> bytes) {
    return submit_on(*this, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        work.hold(bytes, false);
        ucp.stream_send(endpoint, work.segments, work);
    });
}

Operation<void> Endpoint::am_send(std::uint16_t id, std::span<const std::byte> header, const Buffer& data,
                                  AmOptions options) {
    return am_send(id, header, std::span(&data, 1), options);
}

Operation<void> Endpoint::am_send(std::uint16_t id, std::span<const std::byte> header,
                                  std::span<const Buffer> data, AmOptions options) {
    return submit_on(*this, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        if (header.size() > ucp.max_am_header()) {
            detail::raise(Errc::too_large, "a header of {} bytes is more than the {} that UCX can send",
                          header.size(), ucp.max_am_header());
        }
        work.hold(data, false);
        work.header.assign(header.begin(), header.end());
        ucp.am_send(endpoint, id, work.header, work.segments, options, work);
    });
}

Operation<void> Endpoint::put(const Buffer& local, std::uint64_t address, const RemoteKey& key) {
    return submit_on(*this, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        work.hold({&local, 1}, false);
        ucp.put(endpoint, detail::region_of(local), detail::host_bytes(local), address,
                key_for(*this, key, work), work);
    });
}

Operation<void> Endpoint::get(const Buffer& local, std::uint64_t address, const RemoteKey& key) {
    return submit_on(*this, [&](Ucp& ucp, ucp_ep* endpoint, Work& work) {
        work.hold({&local, 1}, true);
        ucp.get(endpoint, detail::region_of(local), detail::host_bytes(local), address,
                key_for(*this, key, work), work);
    });
}

Operation<std::uint64_t> Endpoint::fetch(Atomic what, std::uint64_t address, const RemoteKey& key,
                                         std::uint64_t operand) {
    return detail::ucx::submit_atomic(*this, what, address, key, {.operand = operand});
}

Operation<std::uint64_t> Endpoint::compare_exchange(std::uint64_t address, const RemoteKey& key,
                                                    std::uint64_t expected, std::uint64_t desired) {
    return detail::ucx::submit_atomic(*this, std::nullopt, address, key, {expected, desired});
}

Operation<void> Endpoint::flush() {
    return attempt<RawEndpoint>(*this, [](RawEndpoint& raw) {
        raw.usable();
        return raw.flush();
    });
}

RemoteKey Endpoint::unpack_key(std::span<const std::byte> packed) {
    return detail::ucx::make_handle<RemoteKey>(
        detail::make_ref<detail::ucx::UnpackedKey>(detail::ucx::state_of<RawEndpoint>(*this), packed));
}

Operation<void> Endpoint::stream_receive(const Buffer& into) {
    return attempt<RawEndpoint>(*this, [&](RawEndpoint& raw) { return raw.stream().receive<void>(into); });
}

Operation<std::size_t> Endpoint::stream_receive_some(const Buffer& into) {
    return attempt<RawEndpoint>(*this,
                                [&](RawEndpoint& raw) { return raw.stream().receive<std::size_t>(into); });
}

Operation<void> Endpoint::ended() {
    return attempt<RawEndpoint>(*this, [](RawEndpoint& raw) { return raw.ended(); });
}

Operation<void> Endpoint::close() {
    return attempt<RawEndpoint>(*this, [](RawEndpoint& raw) { return raw.close(); });
}

void Endpoint::abort() noexcept {
    // This is a reference of its own, since a buffer's owner may destroy this handle.
    const detail::Ref raw(detail::ucx::find_state<RawEndpoint>(*this));
    if (!raw) return;
    raw->abort(Error(Errc::closed, "the endpoint was aborted at this end"));
    raw->engine().release_owners();
}

}  // namespace belay::ucx
