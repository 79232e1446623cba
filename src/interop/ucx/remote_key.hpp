#pragma once

#include "interop/ucx/raw_endpoint.hpp"

namespace belay::detail::ucx {

/// The state behind a RemoteKey. Work that uses it keeps it alive.
class UnpackedKey final : public RefCounted, Resource {
public:
    static constexpr const char* public_name = "ucx::RemoteKey";

    UnpackedKey(RawEndpoint& endpoint, ConstBytes packed) : endpoint_(&endpoint) {
        if (packed.empty()) raise(Errc::invalid_argument, "the packed key has no bytes");
        ucp_ep* handle = endpoint.usable();
        key_ = endpoint.context().ucp().unpack_key(handle, packed);
        endpoint.context().track(*this);
    }

    Engine& engine() const noexcept { return endpoint_->engine(); }
    void on_handle_dropped() noexcept {}

    /// Has `work` keep the key. Throws if it is not for `endpoint`.
    ucp_rkey* use(const RawEndpoint& endpoint, Work& work) {
        if (&endpoint != endpoint_.get())
            raise(Errc::invalid_argument, "the RemoteKey was unpacked by another endpoint");
        work.key = Ref<RefCounted>(this);
        return key_;
    }

private:
    ~UnpackedKey() override { give_back(); }

    void give_back() noexcept override {
        if (linked()) endpoint_->context().ucp().destroy_key(key_);
        unlink();
    }

    Ref<RawEndpoint> endpoint_;
    ucp_rkey* key_ = nullptr;
};

}  // namespace belay::detail::ucx
