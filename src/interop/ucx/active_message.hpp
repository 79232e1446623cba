#pragma once

#include "interop/ucx/raw_endpoint.hpp"

namespace belay::detail::ucx {

/// The state behind an ActiveMessage.
struct RawActiveMessage final : RefCounted, Recycled {
    static constexpr const char* public_name = "ucx::ActiveMessage";

    RawActiveMessage(RawContext& context, const ArrivedMessage& message, RawEndpoint* sender)
        : context(&context),
          header(message.header.begin(), message.header.end()),
          is_rendezvous(message.rendezvous.has_value()),
          payload(is_rendezvous ? make_ref<Payload>(context, *message.rendezvous)
                                : make_ref<Payload>(context, message.eager_data)),
          sender(sender) {}

    Engine& engine() const noexcept { return context->engine(); }
    void on_handle_dropped() noexcept {}

    const Ref<RawContext> context;
    const RecycledVector<std::byte> header;
    const bool is_rendezvous;
    const Ref<Payload> payload;
    const Ref<RawEndpoint> sender;
};

}  // namespace belay::detail::ucx
